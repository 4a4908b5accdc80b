#include <gmock/gmock.h>

#include <cmath>

#include "backends/templates.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

using Reader = std::function<ValueId(Network&, ValueId)>;
using WeightRule = std::function<double(int64_t offset, double weight)>;

Reader formula(const std::function<Expr(const Expr&)>& function) {
  return [=](Network& net, ValueId x) {
    return net.b.elementwise({x}, [&](const auto& in) { return function(in[0]); });
  };
}

/// On how many kinds of device Winograd's method is offered for a 3x3 convolution.
int devices_with_winograd(const Reader& reader, const WeightRule& rule = {}) {
  Network net;
  const ValueId result = net.conv(net.input({1, 16, 12, 12}), 16, 3);
  std::optional<Tensor>& weights = net.graph.values[net.graph.nodes.back().inputs[1]].constant;
  if (rule)
    weights = Tensor::generate(weights->type(), [&](int64_t i) {
      return Scalar::from_float(rule(i, weights->float_at(i)));
    });
  const Graph graph = net.finish({reader(net, result)});
  int devices = 0;
  for (const char* name : {"x86-64", "cuda", "mali"}) {
    const Target target = *find_target(name);
    const TaskGraph program = to_tasks(graph, target);
    devices += std::ranges::any_of(candidates_for(program.tasks.front(), target, 1),
                                   [](const Candidate& one) {
                                     return one.config.template_name.ends_with("winograd_conv");
                                   })
                   ? 1
                   : 0;
  }
  return devices;
}

TEST(KeepConvsDirect, BeforeAJumpOrAPole) {
  const std::vector<Reader> readers{
      formula([](const Expr& x) { return x > 0; }),
      formula([](const Expr& x) { return equal(x, 9); }),
      formula([](const Expr& x) { return select(x > 1, x, 0); }),
      formula([](const Expr& x) { return floor(x * 3); }),
      formula([](const Expr& x) { return cast(x, ElementType::Int32); }),
      formula([](const Expr& x) { return round(1 / (1 + exp(-x))); }),
      formula([](const Expr& x) { return sqrt(x); }),
      formula([](const Expr& x) { return pow(max(x, 0), 0.5); }),
      formula([](const Expr& x) { return log(x + 1); }),
      formula([](const Expr& x) { return 1 / (max(x, 0) + 1e-8); }),
      [](Network& net, ValueId x) { return net.b.sort(x, 3, {}, 2).indices; },
      [](Network& net, ValueId x) {
        const ValueId pooled = net.pool(net.relu(x), Combiner::Sum, Window(2, {2, 2}));
        return SpelledLayers(net).applied(Op::Log, net.b.reshape(pooled, {16, 36}));
      }};
  for (size_t i = 0; i < readers.size(); ++i) EXPECT_EQ(devices_with_winograd(readers[i]), 0) << i;
}

TEST(KeepConvsDirect, NotBeforeActivationsNormsOrTheNextLayer) {
  const std::vector<Reader> readers{
      formula([](const Expr& x) { return clamp(x, 0, 6); }),
      formula([](const Expr& x) { return select(x < 0, x * 0.1, x); }),
      formula([](const Expr& x) { return select(x < 0, exp(x) - 1, x); }),
      formula([](const Expr& x) { return x / (1 + exp(-x)); }),
      formula([](const Expr& x) { return x / (1 + abs(x)); }),
      formula([](const Expr& x) { return x * tanh(max(x, 0) + log(1 + exp(-abs(x)))); }),
      formula([](const Expr& x) { return select(is_nan(x), 0, x); }),
      [](Network& net, ValueId x) { return SpelledLayers(net).norm(x, 2, true); },
      [](Network& net, ValueId x) { return SpelledLayers(net).softmax(x); },
      [](Network& net, ValueId x) {
        return SpelledLayers(net).applied(Op::Floor, net.conv(net.relu(x), 8, 1));
      }};
  for (size_t i = 0; i < readers.size(); ++i) EXPECT_EQ(devices_with_winograd(readers[i]), 3) << i;
}

TEST(KeepConvsDirect, WithWeightsThatWereNotTrained) {
  const std::vector<WeightRule> rules{
      [](int64_t, double weight) { return std::abs(weight); },
      [](int64_t, double weight) { return std::round(weight * 4) / 2; },
      [](int64_t i, double weight) { return i % 9 == 8 ? 0 : weight; },
      [](int64_t i, double weight) { return i % 11 == 0 ? 0 : weight; },
      [](int64_t i, double weight) { return i == 100 ? INFINITY : weight; }};
  for (size_t i = 0; i < rules.size(); ++i)
    EXPECT_EQ(devices_with_winograd(&Network::relu, rules[i]), 0) << i;
}

}  // namespace
}  // namespace onnxc::test

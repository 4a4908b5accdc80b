// Sums of very many equal terms, whose rounding errors all have one sign. A plain running sum is
// off by 1e-4 or more in each of these tests.

#include <cmath>

#include "ir/evaluator.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

class LongSums : public MachineTest {
 protected:
  static Tensor filled_with(double value, const TensorType& type) {
    return Tensor::generate(type, [&](int64_t) {
      return is_float(type.element) ? Scalar::from_float(value) : Scalar::from_integer(1);
    });
  }

  /// With the fallback configs, and on quick machines with random ones too.
  void expect_no_drift(const std::vector<ValueId>& outputs, double tolerance = 1e-5) {
    const Graph graph = net.finish(outputs);
    std::vector<Tensor> inputs;
    inputs.reserve(graph.inputs.size());
    for (const Port& input : graph.inputs)
      inputs.push_back(filled_with(0.9, graph.type(input.value)));
    const std::vector<Tensor> expected = evaluate(graph, inputs);
    EXPECT_TRUE(are_close(run(graph, inputs), expected, tolerance));
    if (machine.pace != Pace::Quick || target.gpu) return;
    const auto any_config = [&](const Workload& workload) {
      return random_config(net.random, workload, target, "");
    };
    EXPECT_TRUE(are_close(run(graph, inputs, any_config), expected, tolerance));
  }

  Network net;
  GraphBuilder& b = net.b;
};

TEST_P(LongSums, Reductions) {
  SpelledLayers layers(net);
  const ValueId along = layers.reduced(Combiner::Sum, net.input({1, 1001, 1003}), 2);
  const ValueId columns = net.input({100'003, 4});
  const ValueId across =
      b.reduce(Combiner::Sum, {4}, {100'003},
               [&](const auto& at, const auto& over) { return b.read(columns, {over[0], at[0]}); });
  expect_no_drift({along, across}, 2e-6);
}

TEST_P(LongSums, MatrixProducts) {
  // A GPU's threads share such a product, and each may sum 8,192 of its terms plainly.
  expect_no_drift({b.matmul(net.input({1, 600'001}), net.input({600'001, 1}))},
                  target.gpu ? 1e-4 : 1e-5);
}

TEST_P(LongSums, OfOpenLength) {
  const Extent length = net.open(64);
  const ValueId row = net.input({1, length});
  const Graph graph = net.finish(
      {SpelledLayers(net).reduced(Combiner::Sum, row), b.matmul(row, net.input({length, 1}))});
  const std::vector<Tensor> inputs{filled_with(0.9, floats({1, 600'001})),
                                   filled_with(0.9, floats({600'001, 1}))};
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), target.gpu ? 1e-4 : 1e-5));
}

TEST_P(LongSums, ConvolutionsAndPools) {
  const ValueId image = net.input({1, 8, 200, 200});
  const auto convolved = [&](int64_t groups) {
    const ValueId weights = b.constant(filled_with(0.7, floats({8, 8 / groups, 200, 200})));
    return b.conv(image, weights, {Window(2, {200}), groups}, {1, 1});
  };
  expect_no_drift({convolved(8), net.pool(image, Combiner::Sum, Window(2, {200}))});
  net.graph.outputs.clear();
  expect_no_drift({convolved(1)}, target.gpu ? 1e-4 : 1e-5);
}

TEST_P(LongSums, RunningTotals) {
  expect_no_drift({b.scan(net.input({100'003}), 0, Combiner::Sum)}, 2e-6);
}

TEST_P(LongSums, ARunningTotalStaysInfinite) {
  const Graph graph = net.finish({b.scan(net.input({700}), 0, Combiner::Sum)});
  const Tensor input = Tensor::generate(
      floats({700}), [](int64_t i) { return Scalar::from_float(i == 70 ? INFINITY : 1); });
  EXPECT_TRUE(are_close(run(graph, {input}), evaluate(graph, {input}), 0));
}

TEST_P(LongSums, UpdatesOfOneElement) {
  const ValueId places = b.input("places", {ElementType::Int64, {30'000}});
  expect_no_drift({b.scatter(net.input({3}), places, net.input({30'000}), 0, {Combiner::Sum})},
                  2e-6);
}

INSTANTIATE_TEST_SUITE_P(On, LongSums,
                         testing::Values("host", "armv7", "cuda_nano", "opencl", "mali"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test

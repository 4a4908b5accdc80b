#include "passes/quantized/merge_affine_maps.h"

#include <gmock/gmock.h>

#include "ir/evaluator.h"
#include "ir/printer.h"
#include "passes/remove_dead_code.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

Graph with_merged_maps(Graph graph) {
  merge_affine_maps(graph);
  remove_dead_code(graph);
  return graph;
}

ValueId with_literal(Network& net, ValueId x, Op op, double number) {
  return net.b.elementwise({x}, [&](const auto& at) { return operate(op, {at[0], number}); });
}

ValueId small_layer(Network& net) { return net.conv(net.input({1, 3, 4, 5}), 6, 1); }

TEST(MergeAffineMaps, SeededChainsKeepTheirValues) {
  for (unsigned seed = 0; seed < case_count(); ++seed) {
    Network net(seed);
    std::vector values{small_layer(net), small_layer(net)};
    for (int step = 0; step < 12; ++step) {
      const ValueId x = values.back();
      const ValueId other = values[net.random.between(0, std::ssize(values) - 2)];
      const Op op = net.random.pick<Op>({Op::Add, Op::Sub, Op::Mul});
      switch (net.random.between(0, 4)) {
        case 0: values.push_back(with_literal(net, x, Op::Div, 3)); break;
        case 1: values.push_back(net.relu(x)); break;
        case 2:
          values.push_back(net.b.elementwise(
              {other, x}, [&](const auto& at) { return operate(op, {at[0], at[1]}); }));
          break;
        default: values.push_back(net.per_channel(op, x));
      }
    }
    const Graph graph = net.finish({values.back(), net.random.pick(values)});
    const std::vector<Tensor> inputs = net.random.inputs_for(graph);
    EXPECT_TRUE(are_close(evaluate(with_merged_maps(graph), inputs), evaluate(graph, inputs), 1e-4))
        << print(graph);
  }
}

TEST(MergeAffineMaps, AChainAndAZeroPointBecomeOneMultiplyAdd) {
  Network net;
  const ValueId divided = with_literal(net, net.relu(small_layer(net)), Op::Div, 0.03);
  const ValueId scaled = net.per_channel(Op::Mul, net.per_channel(Op::Add, divided));
  const Graph graph = net.finish({net.b.elementwise(
      {scaled}, [](const auto& at) { return cast(round(at[0]) + 100, ElementType::UInt8); })});
  const Graph merged = with_merged_maps(graph);
  EXPECT_EQ(merged.nodes.size(), 3U);
  EXPECT_THAT(print(merged), testing::HasSubstr("cast<uint8>(round(mul_add("));
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(evaluate(merged, inputs) == evaluate(graph, inputs));
}

TEST(MergeAffineMaps, CoordinatesAndHugeConstantsAreLeftAlone) {
  Network net;
  const ValueId place =
      with_literal(net, with_literal(net, net.input({7}), Op::Add, 1), Op::Div, 49);
  const ValueId masked =
      with_literal(net, with_literal(net, small_layer(net), Op::Add, -3e38), Op::Mul, 2);
  Graph graph = net.finish({place, masked});
  remove_dead_code(graph);
  EXPECT_EQ(print(with_merged_maps(graph)), print(graph));
}

TEST(MergeAffineMaps, ScoresKeepTheirDigitsBesideAPredictedMask) {
  for (const double masked : {-1e6, -1e7, -1e9}) {
    Network net;
    const ValueId scores = small_layer(net);
    const ValueId mask = net.b.elementwise(
        {small_layer(net)}, [](const auto& at) { return cast(at[0] > 0, ElementType::Float32); });
    const ValueId bias = with_literal(net, with_literal(net, mask, Op::Sub, 1), Op::Mul, -masked);
    const Graph graph = net.finish({net.relu(
        net.b.elementwise({scores, bias}, [](const auto& at) { return at[0] + at[1]; }))});
    const std::vector<Tensor> inputs = net.random.inputs_for(graph);
    EXPECT_TRUE(evaluate(with_merged_maps(graph), inputs) == evaluate(graph, inputs)) << masked;
  }
}

}  // namespace
}  // namespace onnxc::test

#include "passes/pool_before_conv.h"

#include "ir/evaluator.h"
#include "ir/verifier.h"
#include "passes/remove_dead_code.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

/// Checks that the pass keeps the result, and returns whether the convolution ends up last.
bool pools_first(Combiner combiner, int64_t conv_taps, int divisor_axis) {
  Network net;
  const ValueId mixed = net.conv(net.input({2, 6, net.open(7), 9}), 4, conv_taps);
  const ValueId sums = net.pool(mixed, combiner, Window(2, {3, 2, 1, 1}));
  const Graph graph = net.finish({net.b.map(net.b.shape(sums), [&](const Coordinates& at) {
    return net.b.read(sums, at) / cast(at[divisor_axis] + 2, ElementType::Float32);
  })});
  Graph swapped = graph;
  pool_before_conv(swapped);
  remove_dead_code(swapped);
  verify(swapped);
  const std::vector<Tensor> inputs = net.random.inputs_for(graph, {{0, 7}});
  EXPECT_TRUE(are_close(evaluate(swapped, inputs), evaluate(graph, inputs)));
  return swapped.nodes.back().is<Conv>();
}

TEST(PoolBeforeConv, SwapsOnlyWhatCommutes) {
  EXPECT_TRUE(pools_first(Combiner::Sum, 1, kFirstSpatialAxis));
  EXPECT_FALSE(pools_first(Combiner::Max, 1, kFirstSpatialAxis));
  EXPECT_FALSE(pools_first(Combiner::Sum, 3, kFirstSpatialAxis));
  EXPECT_FALSE(pools_first(Combiner::Sum, 1, kChannelAxis));
}

}  // namespace
}  // namespace onnxc::test

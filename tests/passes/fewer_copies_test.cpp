// The passes that spare a CPU copies and multiplications around convolutions.

#include <gmock/gmock.h>

#include "ir/evaluator.h"
#include "ir/printer.h"
#include "passes/merge_scales.h"
#include "passes/pack_allocations.h"
#include "passes/remove_dead_code.h"
#include "targets/presets.h"
#include "tests/support/moves.h"

namespace onnxc::test {
namespace {

using testing::Each;
using testing::ElementsAre;

/// Returns the tasks for a CPU, and checks that their graph still means the same.
TaskGraph checked_cpu_tasks(Network& net, const std::vector<ValueId>& outputs) {
  const Graph graph = net.finish(outputs);
  TaskGraph program = to_tasks(graph, find_preset("x86-64", "")->target);
  for (int run = 0; run < 4; ++run) {
    const std::vector<Tensor> inputs = net.random.inputs_for(graph, net.random.sizes_for(graph));
    EXPECT_TRUE(are_close(evaluate(program.graph, inputs), evaluate(graph, inputs)))
        << print(program);
  }
  return program;
}

std::vector<std::string> names_of_tasks(const TaskGraph& program) {
  std::vector<std::string> names;
  names.reserve(program.tasks.size());
  for (const Task& task : program.tasks) names.push_back(task.name);
  return names;
}

int64_t flops_of_convs(const TaskGraph& program) {
  int64_t flops = 0;
  for (const Task& task : program.tasks)
    if (task.anchor() != nullptr && task.anchor()->is<Conv>()) flops += task.flops();
  return flops;
}

ValueId upsampled(Network& net, ValueId x) {
  for (const int axis : {2, 3})
    x = moved_along(net, x, axis, 2 * net.b.shape(x)[axis], [](const Expr& at) { return at / 2; });
  return x;
}

ValueId with_scalar(Network& net, ValueId x, Op op, double constant) {
  return net.b.elementwise({x}, [&](const auto& y) { return operate(op, {y[0], constant}); });
}

TEST(FewerCopies, GrowingConcatsNeedNoneForAnyBatch) {
  for (const bool is_open : {false, true}) {
    Network net;
    std::vector features{net.conv(net.input({is_open ? net.open(1) : 1, 3, 4, 4}), 16, 1)};
    for (int layer = 0; layer < 4; ++layer)
      features.push_back(net.conv(net.b.concat(features, kChannelAxis), 8, 1));
    const ValueId last = net.conv(net.b.concat(features, kChannelAxis), 8, 1);
    EXPECT_THAT(names_of_tasks(checked_cpu_tasks(net, {last})), Each("conv2d"));
  }
}

TEST(FewerCopies, ASplitThatIsJoinedAgainNeedsNoneForAnyBatch) {
  for (const bool is_open : {false, true}) {
    Network net;
    const ValueId x = net.conv(net.input({is_open ? net.open(1) : 1, 3, 4, 4}), 32, 1);
    const ValueId second = channels_of(net, x, 16, 16);
    const ValueId all =
        net.b.concat({channels_of(net, x, 0, 16), second, net.conv(second, 16, 3)}, kChannelAxis);
    EXPECT_THAT(names_of_tasks(checked_cpu_tasks(net, {net.conv(all, 8, 1)})), Each("conv2d"));
  }
}

TEST(FewerCopies, ASmallSliceDoesNotKeepItsTensorInMemory) {
  Network net;
  const ValueId x = net.conv(net.input({1, 3, 4, 4}), 64, 1);
  const TaskGraph program =
      checked_cpu_tasks(net, {net.conv(x, 8, 1), net.conv(channels_of(net, x, 8, 8), 8, 1)});
  EXPECT_THAT(names_of_tasks(program), testing::Contains("move"));
}

TEST(FewerCopies, AChannelShuffleStaysInBlocks) {
  Network net;
  const ValueId x = net.input({1, 3, 4, 4});
  const ValueId shuffled = with_channels_shuffled(
      net, net.b.concat({net.conv(x, 58, 1), net.conv(x, 58, 1)}, kChannelAxis), 2);
  const TaskGraph program =
      checked_cpu_tasks(net, {net.conv(channels_of(net, shuffled, 0, 58), 8, 1),
                              net.conv(channels_of(net, shuffled, 58, 58), 8, 1)});
  ASSERT_THAT(names_of_tasks(program), ElementsAre("conv2d", "conv2d", "channel_shuffle",
                                                   "channel_shuffle", "conv2d", "conv2d"));
  EXPECT_TRUE(program.tasks[2].result().layout.is_blocked());
}

TEST(FewerCopies, RollsOfTwoAxesAreOneMove) {
  Network net;
  ValueId x = net.input({1, 7, 9, 8});
  for (const int axis : {1, 2}) {
    const Extent rest = net.b.shape(x)[axis] - 3;
    x = net.b.concat({moved_along(net, x, axis, rest, [](const Expr& at) { return at + 3; }),
                      moved_along(net, x, axis, 3, [](const Expr& at) { return at; })},
                     axis);
  }
  EXPECT_THAT(names_of_tasks(checked_cpu_tasks(net, {x})), ElementsAre("roll"));
}

TEST(FewerCopies, AMaskUnderAnotherShapeIsAnEpilogue) {
  Network net;
  const Extent batch = net.open(2);
  const ValueId scores = net.b.matmul(net.b.reshape(net.input({batch, 15, 4}), {3 * batch, 5, 4}),
                                      net.weights({4, 9}));
  const ValueId masked =
      net.add(net.b.reshape(scores, {batch, 3, 5, 9}), net.input({batch, 1, 5, 9}));
  EXPECT_EQ(checked_cpu_tasks(net, {net.b.reshape(masked, {3 * batch, 5, 9})}).tasks.size(), 1);
}

TEST(ShrinkPointwiseConvs, LetsAScalingByTheAverageBeTheEpilogue) {
  Network net;
  const ValueId x = net.per_channel(Op::Add, net.conv(net.input({2, 8, 4, 5}), 16, 1));
  const ValueId sums = net.b.reduce(Combiner::Sum, {2, 16, 1, 1}, {4, 5},
                                    [&](const Coordinates& at, const Coordinates& over) {
                                      return net.b.read(x, {at[0], at[1], over[0], over[1]});
                                    });
  const ValueId gate = net.relu(with_scalar(net, sums, Op::Div, 20));
  const TaskGraph program = checked_cpu_tasks(
      net, {net.b.elementwise({x, gate}, [](const auto& y) { return y[0] * y[1]; })});
  EXPECT_NE(program.tasks.back().anchor(), nullptr);
  EXPECT_EQ(flops_of_convs(program), 2 * 2 * 8 * 16 * (20 + 1));
}

TEST(ShrinkPointwiseConvs, AveragesFirstIfAllWindowsAreWhole) {
  for (const int64_t padding : {0, 1}) {
    Network net;
    const ValueId x = net.per_channel(Op::Add, net.conv(net.input({1, 32, 8, 8}), 16, 1));
    const ValueId sums = net.pool(x, Combiner::Sum, Window(2, {2, 2, 1, padding}));
    const TaskGraph program = checked_cpu_tasks(net, {with_scalar(net, sums, Op::Div, 4)});
    EXPECT_EQ(flops_of_convs(program), 2 * 32 * 16 * (padding == 0 ? 16 : 64));
  }
}

TEST(ShrinkPointwiseConvs, ResizesLast) {
  Network net;
  const Extent width = net.open(4);
  const ValueId small = net.input({1, 32, 4, width});
  const ValueId all = net.b.concat(
      {net.input({1, 3, 8, 2 * width}), upsampled(net, small), net.input({1, 5, 8, 2 * width})},
      kChannelAxis);
  const TaskGraph program = checked_cpu_tasks(net, {net.relu(net.conv(all, 16, 1))});
  EXPECT_EQ(flops_of_convs(program), 2 * 16 * (32 * 16 + 8 * 64));
}

TEST(ShrinkPointwiseConvs, LeavesWhatIsNotLinearOrReachesAJump) {
  for (const bool reaches_jump : {false, true}) {
    Network net;
    ValueId x = upsampled(net, net.input({1, 32, 4, 4}));
    x = net.conv(reaches_jump ? x : net.relu(x), 16, 1);
    if (reaches_jump) x = net.b.elementwise({x}, [](const auto& y) { return floor(y[0]); });
    EXPECT_EQ(flops_of_convs(checked_cpu_tasks(net, {x})), 2 * 16 * 32 * 64);
  }
}

TEST(PackAllocations, ASmallOneBetweenTwoLargerOnesFindsItsGap) {
  std::vector<Allocation> chain{{4096, 0, 1}, {2048, 1, 2}, {3072, 2, 3}, {4096, 3, 4}};
  EXPECT_THAT(pack_allocations({&chain[0], &chain[1], &chain[2], &chain[3]}, INT64_MAX),
              ElementsAre(3072 + 4096));
  for (size_t i = 0; i + 1 < chain.size(); ++i)
    EXPECT_TRUE(chain[i].offset + chain[i].bytes <= chain[i + 1].offset ||
                chain[i + 1].offset + chain[i + 1].bytes <= chain[i].offset);
}

TEST(MergeScales, LeavesOneMultiplyAddUnlessRoundingWouldMatter) {
  const auto nodes_left = [](double factor, bool reaches_jump) {
    Network net;
    ValueId x = with_scalar(net, with_scalar(net, net.input({2, 9}), Op::Div, 6), Op::Mul, factor);
    x = net.add(x, net.weights({1}));
    if (reaches_jump) x = net.b.elementwise({x}, [](const auto& y) { return floor(y[0]); });
    const Graph original = net.finish({x});
    Graph graph = original;
    merge_scales(graph);
    remove_dead_code(graph);
    const std::vector<Tensor> inputs = net.random.inputs_for(graph);
    EXPECT_TRUE(are_close(evaluate(graph, inputs), evaluate(original, inputs), 1e-6));
    return graph.nodes.size();
  };
  EXPECT_EQ(nodes_left(0.7, false), 1);
  EXPECT_EQ(nodes_left(1e30, false), 3);
  EXPECT_EQ(nodes_left(0.7, true), 4);
}

}  // namespace
}  // namespace onnxc::test

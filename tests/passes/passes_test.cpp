#include <gmock/gmock.h>

#include <set>

#include "backends/common/anchor.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "passes/choose_layouts.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fold_padding.h"
#include "passes/fuse_tasks.h"
#include "passes/make_views.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/plan_memory.h"
#include "passes/remove_dead_code.h"
#include "passes/turn_scatters_into_gathers.h"
#include "passes/widen_halves.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

using testing::ElementsAre;

const Target& avx2() { return find_preset("x86-64", "")->target; }

std::vector<std::string> task_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Task& task : to_tasks(graph, avx2()).tasks) names.push_back(task.name);
  return names;
}

MemoryPlan plan_for(const TaskGraph& program) {
  return plan_memory(program, Shape(program.tasks.size()));
}

/// The graph's outputs from its tasks' bodies and its views.
std::vector<Tensor> evaluate_tasks(const TaskGraph& program, const std::vector<Tensor>& inputs) {
  const Graph& graph = program.graph;
  const Uses uses(graph);
  PerValue<std::optional<Tensor>> tensors;
  for (const ValueId value : graph.value_ids()) tensors.add(graph.values[value].constant);
  for (size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs[i].value] = inputs[i];
  const auto fetch = [&](const auto& self,
                         const std::vector<ValueId>& values) -> std::vector<Tensor> {
    std::vector<Tensor> found;
    for (const ValueId value : values) {
      const Node* view = uses.producer(value);
      if (view != nullptr && view->is_view())
        tensors[value] = evaluate(graph, *view, self(self, view->inputs))[0];
      found.push_back(tensors[value].value());
    }
    return found;
  };
  for (const Task& task : program.tasks)
    for (size_t i = 0; const Tensor& output : evaluate(task.body, fetch(fetch, task.inputs)))
      tensors[task.outputs[i++]] = output;
  std::vector<ValueId> outputs(graph.outputs.size());
  std::ranges::transform(graph.outputs, outputs.begin(), &Port::value);
  return fetch(fetch, outputs);
}

void expect_each_pass_keeps_meaning(Graph graph, const std::vector<Tensor>& inputs,
                                    double tolerance) {
  const std::vector<std::function<void(Graph&)>> passes{
      remove_dead_code,
      widen_halves,
      fold_constants,
      turn_scatters_into_gathers,
      merge_common_subexpressions,
      fold_padding,
      fold_batch_norm,
      [](Graph& graph) { choose_layouts(graph, avx2()); },
      [](Graph& graph) { make_views(graph, avx2()); }};
  const std::vector<Tensor> expected = evaluate(graph, inputs);
  for (const auto& pass : passes) {
    pass(graph);
    verify(graph);
    ASSERT_TRUE(are_close(evaluate(graph, inputs), expected, tolerance)) << print(graph);
  }
  remove_dead_code(graph);
  const TaskGraph program = fuse_tasks(graph);
  verify(program);
  ASSERT_TRUE(are_close(evaluate_tasks(program, inputs), expected, tolerance)) << print(program);
}

TEST(Passes, EachKeepsTheMeaningOfRandomGraphs) {
  for (unsigned seed = 0; seed < 10 * case_count() && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Graph images = random_graph(seed);
    expect_each_pass_keeps_meaning(images, Random(seed).inputs_for(images), 1e-5);
    const Graph mixed = random_mixed_graph(seed);
    expect_each_pass_keeps_meaning(mixed, Random(seed).whole_inputs_for(mixed), 0);
  }
}

TEST(Passes, MixedGraphsBringEveryPrimitiveTypeAndRankToTheBackEnds) {
  std::set<size_t> primitives;
  std::set<ElementType> types;
  std::set<int> ranks;
  int empty_values = 0;
  for (unsigned seed = 0; seed < 160; ++seed) {
    const Graph graph = to_tasks(random_mixed_graph(seed), avx2()).graph;
    for (const Node& node : graph.nodes) {
      if (!node.is<SliceView>()) primitives.insert(node.primitive.index());
      types.insert(graph.type(node.outputs.back()).element);
      ranks.insert(graph.type(node.outputs.back()).rank());
      for (const ValueId input : node.inputs) empty_values += graph.type(input).size() == 0 ? 1 : 0;
    }
  }
  // Quantize and Dequantize never reach a back end, and the plan runs ReadSize, If and While.
  // SliceViews have random graphs of their own.
  EXPECT_EQ(primitives.size(), std::variant_size_v<Primitive> - 6);
  EXPECT_EQ(types.size(), kTensorElementTypes.size());
  EXPECT_THAT(ranks, ElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_GT(empty_values, 0);
}

TEST(TurnScattersIntoGathers, MakesAMapOfAnAssignmentToConstantIndices) {
  Network net;
  const ValueId places =
      net.b.constant(Tensor::from({ElementType::Int64, {4}}, FixedShape{2, 0, 2, 9}));
  const Graph graph =
      net.finish({net.b.scatter(net.input({5, 3}), places, net.input({4, 3}), 0, {})});
  const TaskGraph program = to_tasks(graph, avx2());
  ASSERT_EQ(program.tasks.size(), 1);
  EXPECT_EQ(program.tasks[0].anchor(), nullptr);
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(evaluate_tasks(program, inputs), evaluate(graph, inputs), 0));
}

TEST(FillInScatters, LeavesNoTaskThatOnlyFills) {
  Network net;
  const ValueId sevens =
      net.b.map({40'000, 2}, [](const Coordinates&) { return literal(ElementType::Float32, 7); });
  const ValueId places = net.b.input("places", {ElementType::Int64, {3}});
  const Graph graph =
      net.finish({net.b.scatter(sevens, places, net.input({3, 2}), 0, {Combiner::Sum})});
  const TaskGraph program = to_tasks(graph, avx2());
  EXPECT_EQ(program.kernel_tasks().size(), 1);
  const std::vector inputs{Tensor::from(graph.type(places), FixedShape{5, 0, 5}),
                           net.random.tensor(floats({3, 2}))};
  EXPECT_TRUE(are_close(evaluate_tasks(program, inputs), evaluate(graph, inputs), 0));
}

TEST(WidenHalves, ASumMayPassTheLargestHalfButACastStillRounds) {
  using enum ElementType;
  Network net;
  GraphBuilder& b = net.b;
  const ValueId x = b.input("x", {Float16, {1000}});
  const ValueId sum = b.reduce(Combiner::Sum, {}, {1000},
                               [&](const auto&, const auto& over) { return b.read(x, over); });
  const ValueId mean = b.elementwise({sum}, [](const auto& y) { return y[0] / 1000; });
  const ValueId rounded =
      b.elementwise({net.input({})}, [](const auto& y) { return cast(y[0], Float16); });
  Graph graph = net.finish(
      {mean, b.elementwise({rounded}, [](const auto& y) { return cast(y[0], Float32); })});
  widen_halves(graph);
  const std::vector<Tensor> outputs = evaluate(
      graph, {Tensor::generate({Float16, {1000}}, [](int64_t) { return Scalar::from_float(100); }),
              Tensor::from(floats({}), std::vector{2049.0F})});
  EXPECT_EQ(outputs[0].type().element, Float16);
  EXPECT_EQ(outputs[0].float_at(0), 100);
  EXPECT_EQ(outputs[1].float_at(0), 2048);
}

TEST(WidenHalves, WhatIsComparedOrMadeWholeIsRoundedFirst) {
  using enum ElementType;
  Network net;
  GraphBuilder& b = net.b;
  const ValueId x = b.input("x", {Float16, {3}});
  const ValueId tenfold = b.elementwise({x}, [](const auto& y) { return y[0] * 10; });
  const auto of_tenfold = [&](const std::function<Expr(const Expr&)>& formula) {
    return b.elementwise({tenfold}, [&](const auto& y) { return formula(y[0]); });
  };
  const Graph graph = net.finish({of_tenfold([](const Expr& y) { return equal(y, INFINITY); }),
                                  of_tenfold([](const Expr& y) { return y < 1; }),
                                  of_tenfold([](const Expr& y) { return floor(y); }),
                                  of_tenfold([](const Expr& y) { return cast(y, Int32); })});
  // In float32 these give 0.99976, 8.999 and 70000, and in float16 1, 9 and infinity.
  const std::vector<Tensor> inputs{Tensor::generate({Float16, {3}}, [](int64_t i) {
    return Scalar::from_float(std::array{0.1, 0.9, 7000.0}[i]);
  })};
  const std::vector<Tensor> outputs = evaluate_tasks(to_tasks(graph, avx2()), inputs);
  EXPECT_EQ(outputs[0].float_at(2), 1);
  EXPECT_EQ(outputs[1].float_at(0), 0);
  EXPECT_EQ(outputs[2].float_at(1), 9);
  EXPECT_THAT(outputs[3].elements<int32_t>(), ElementsAre(1, 9, INT32_MAX));
}

TEST(WidenHalves, AConvolutionIsOneBlockedTaskThatSumsInFloat32) {
  Network net;
  const ValueId image = net.b.input("x", {ElementType::Float16, {1, 16, 5, 5}});
  const ValueId weights = net.b.constant(net.random.tensor({ElementType::Float16, {16, 16, 1, 1}}));
  const Graph graph = net.finish({net.relu(net.b.conv(image, weights, {Window(2)}, {5, 5}))});
  const TaskGraph program = to_tasks(graph, avx2());
  ASSERT_EQ(program.tasks.size(), 1);
  const Task& task = program.tasks.back();
  EXPECT_TRUE(has_blocked_anchor(task));
  EXPECT_EQ(task.body.type(task.anchor()->inputs[1]).element, ElementType::Float16);
  EXPECT_EQ(task.body.type(task.anchor()->output()).element, ElementType::Float32);
  EXPECT_EQ(task.result().type.element, ElementType::Float16);
}

TEST(WidenHalves, ABatchNormInFloat16StillFoldsIntoTheWeights) {
  using enum ElementType;
  Network net;
  GraphBuilder& b = net.b;
  const ValueId weights = b.constant(net.random.tensor({Float16, {16, 16, 1, 1}}));
  const ValueId scale = b.constant(net.random.tensor({Float16, {16, 1, 1}}));
  const ValueId shift = b.constant(net.random.tensor({Float16, {16, 1, 1}}));
  const ValueId sums = b.conv(b.input("x", {Float16, {1, 16, 5, 5}}), weights, {Window(2)}, {5, 5});
  const ValueId scaled = b.elementwise({sums, scale}, [](const auto& x) { return x[0] * x[1]; });
  const Graph graph = net.finish({net.add(scaled, shift)});
  const TaskGraph program = to_tasks(graph, avx2());
  ASSERT_EQ(program.tasks.size(), 1);
  EXPECT_EQ(program.tasks[0].inputs.size(), 3);  // The image, the weights and a bias.
}

TEST(FoldConstants, ComputesWhatNeedsNoInputButLeavesAHugeExpansion) {
  Network net;
  const ValueId sum = net.add(net.weights({4}), net.weights({4}));
  const ValueId expanded =
      net.b.map({1 << 20, 4}, [&](const Coordinates& at) { return net.b.read(sum, {at[1]}); });
  Graph graph = net.finish({expanded});
  fold_constants(graph);
  EXPECT_TRUE(graph.values[sum].constant);
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(graph.nodes[0].output(), expanded);
}

TEST(MergeCommonSubexpressions, MergesChainsButNotDifferentWeights) {
  Network net;
  const ValueId x = net.input({1, 4, 3, 3});
  Graph graph = net.finish(
      {net.relu(net.add(x, x)), net.relu(net.add(x, x)), net.conv(x, 4, 1), net.conv(x, 4, 1)});
  merge_common_subexpressions(graph);
  EXPECT_EQ(graph.nodes.size(), 4);
  EXPECT_EQ(graph.outputs[0].value, graph.outputs[1].value);
}

TEST(MergeCommonSubexpressions, MergesEveryOutputOfANode) {
  Network net;
  const ValueId x = net.input({2, 9, 3});
  Graph graph = net.finish({net.b.sort(x, 1, {}, 4).indices, net.b.sort(x, 1, {}, 4).values});
  merge_common_subexpressions(graph);
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(graph.results(), graph.nodes[0].outputs);
}

TEST(FuseTasks, ASortIsOneTaskWithTwoOutputs) {
  Network net;
  const auto [indices, values] = net.b.sort(net.input({2, 9, 3}), 1, {}, 4);
  const TaskGraph program = to_tasks(net.finish({values, indices}), avx2());
  EXPECT_EQ(print(program), R"(%1, %2 = task copy(%0) {
  %0: float32[2, 9, 3]
  %1: int64[2, 4, 3], %2: float32[2, 4, 3] = sort(%0)
}
)");
  const MemoryPlan plan = plan_for(program);
  EXPECT_EQ(plan.placements[program.tasks[0].outputs[0]]->index, 1);
  EXPECT_EQ(plan.placements[program.tasks[0].outputs[1]]->index, 0);
}

TEST(RemoveDeadCode, KeepsUnusedInputs) {
  Network net;
  net.conv(net.input({1, 4, 3, 3}), 4, 1);
  Graph graph = net.finish({net.relu(net.input({2}))});
  remove_dead_code(graph);
  EXPECT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(graph.inputs.size(), 2);
  EXPECT_EQ(graph.values.size(), 3);
}

TEST(FoldBatchNorm, LeavesAConvolutionAndOneBias) {
  Network net;
  ValueId x = net.conv(net.input({1, 3, 5, 5}), 6, 3);
  for (const Op op : {Op::Add, Op::Sub, Op::Mul, Op::Add}) x = net.per_channel(op, x);
  const Graph original = net.finish({x});
  Graph graph = original;
  fold_batch_norm(graph);
  EXPECT_EQ(graph.nodes.size(), 2);
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(evaluate(graph, inputs), evaluate(original, inputs)));
}

TEST(FoldBatchNorm, StopsAtAValueThatIsSeenAndAtAScaleAlongAnotherAxis) {
  Network net;
  const ValueId seen = net.conv(net.input({1, 3, 4, 4}), 4, 3);
  const ValueId by_column = net.b.elementwise({net.conv(seen, 4, 3), net.weights({4})},
                                              [](const auto& x) { return x[0] * x[1]; });
  Graph graph = net.finish({seen, net.per_channel(Op::Mul, seen), by_column});
  const std::string before = print(graph);
  fold_batch_norm(graph);
  EXPECT_EQ(print(graph), before);
}

TEST(FoldPadding, JoinsASumButNotAMaximum) {
  for (const Combiner combiner : {Combiner::Sum, Combiner::Max}) {
    Network net;
    const ValueId x = net.input({1, 2, 4});
    const ValueId padded = net.b.map(
        {1, 2, 7}, [&](const Coordinates& at) { return net.b.read(x, {at[0], at[1], at[2] - 2}); });
    EXPECT_EQ(task_names(net.finish({net.pool(padded, combiner, {{3}})})).size(),
              combiner == Combiner::Sum ? 1 : 2);
  }
}

TEST(FuseTasks, NamesAResidualBlock) {
  Network net;
  const auto layer = [&](ValueId x, int64_t taps) {
    return net.per_channel(Op::Add, net.conv(x, 16, taps));
  };
  const ValueId x = net.input({1, 8, 6, 6});
  const ValueId main = layer(net.relu(layer(x, 3)), 3);
  const Graph graph = net.finish({net.relu(net.add(main, layer(x, 1)))});
  EXPECT_THAT(task_names(graph), ElementsAre("conv2d_relu", "conv2d", "conv2d_add_relu"));
}

TEST(FuseTasks, KeepsAnIntermediateThatIsAnOutput) {
  Network net;
  const ValueId convolved = net.conv(net.input({1, 3, 6, 6}), 2, 3);
  EXPECT_THAT(task_names(net.finish({net.relu(convolved), convolved})),
              ElementsAre("conv2d", "relu"));
}

TEST(FuseTasks, LeavesNoTaskMoreBuffersThanOpenClPromisesRoomFor) {
  Network net;
  ValueId sum = net.input({4});
  for (int step = 0; step < 20; ++step)
    sum = net.b.elementwise({sum, net.input({4}), net.input({4}), net.input({4}), net.input({4})},
                            [](const auto& x) { return x[0] + x[1] * x[2] + x[3] * x[4]; });
  const TaskGraph program = to_tasks(net.finish({sum}), avx2());
  EXPECT_EQ(program.tasks.size(), 2);
  for (const Task& task : program.tasks) EXPECT_LT(task.inputs.size(), 1024 / 16);
}

TEST(FuseTasks, KeysIgnoreNamesAndWeights) {
  const auto key = [](unsigned seed, int64_t side) {
    Network net(seed);
    net.b.set_origin({"", {"node " + std::to_string(seed)}});
    return to_tasks(net.finish({net.relu(net.conv(net.input({1, 3, side, side}), 1, 1))}), avx2())
        .tasks.at(0)
        .key();
  };
  EXPECT_EQ(key(1, 4), key(2, 4));
  EXPECT_NE(key(1, 4), key(1, 5));
  // Users' tuning logs hold this text.
  EXPECT_EQ(key(1, 4),
            "%0: float32[1, 3, 4, 4]; %1: const float32[1, 3, 1, 1]; %2: float32[1, 1, 4, 4] = "
            "conv(%0, %1) taps=[1, 1] "
            "stride=[1, 1] dilation=[1, 1] padding=[0, 0] groups=1; %3: float32[1, 1, 4, 4] = map "
            "max(%2[0, 0, i2, i3], 0f)");
}

TEST(ChooseLayouts, CopiesAnImageIntoBlocksOnlyForAPoolWhoseWindowsOverlap) {
  const auto tasks_for = [](const WindowAxis& axis) {
    Network net;
    const ValueId pooled = net.pool(net.input({1, 16, 64, 64}), Combiner::Max, Window(2, axis));
    return to_tasks(net.finish({pooled}), avx2()).tasks.size();
  };
  EXPECT_EQ(tasks_for({2, 2}), 1);
  EXPECT_EQ(tasks_for({3, 1}), 2);
}

TEST(ChooseLayouts, BlocksChannelsBetweenConvolutionsOnly) {
  Network net;
  const TaskGraph program = to_tasks(
      net.finish({net.conv(net.relu(net.conv(net.input({1, 3, 6, 6}), 12, 3)), 16, 3)}), avx2());
  ASSERT_EQ(program.tasks.size(), 2);
  EXPECT_EQ(program.tasks[0].result().layout.channel_block, 8);
  EXPECT_FALSE(program.tasks[1].result().layout.is_blocked());
}

TEST(MakeViews, ConcatAndReshapeCostNoTask) {
  Network net;
  const ValueId x = net.input({1, 8, 4, 4});
  const ValueId both = net.b.concat({net.conv(x, 16, 1), net.conv(x, 8, 3)}, 1);
  const TaskGraph program =
      to_tasks(net.finish({net.b.reshape(net.conv(both, 2, 1), {32})}), avx2());
  const MemoryPlan plan = plan_for(program);
  ASSERT_EQ(program.tasks.size(), 4);  // The convolutions, and the last one's change of layout.
  EXPECT_EQ(plan.placements[program.tasks[1].output()]->offset -
                plan.placements[program.tasks[0].output()]->offset,
            16 * 4 * 4 * 4);
  EXPECT_EQ(plan.placements[program.tasks[3].output()]->space, Placement::Space::Output);
}

TEST(MakeViews, AConcatOfHundredsOfPartsIsJoinedInStages) {
  Network net;
  std::vector<ValueId> parts(520);
  for (ValueId& part : parts) part = net.input({2, 1});
  const Graph graph = net.finish({net.b.concat(parts, 1)});
  const TaskGraph program = to_tasks(graph, avx2());
  for (const Task& task : program.tasks) EXPECT_LE(task.inputs.size(), 64);
  const std::vector<Tensor> inputs = net.random.inputs_for(graph);
  EXPECT_TRUE(are_close(evaluate(program.graph, inputs), evaluate(graph, inputs), 0));
}

TEST(PlanMemory, AChainTakesTwoBuffers) {
  Network net;
  ValueId x = net.input({1, 8, 4, 4});
  for (int layer = 0; layer < 9; ++layer) x = net.conv(x, 8, 3);
  EXPECT_EQ(plan_for(to_tasks(net.finish({x}), avx2())).arena_bytes.at(0), 2 * 8 * 4 * 4 * 4);
}

}  // namespace
}  // namespace onnxc::test

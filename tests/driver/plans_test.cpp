// Branches, loops and state, from an ONNX model to a run on each kind of device.

#include <gmock/gmock.h>

#include "driver/artifact/build_artifact.h"
#include "driver/pipeline.h"
#include "frontend/bind_states.h"
#include "ir/evaluator.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Tensor reals(Shape shape, const std::vector<float>& values) {
  return Tensor::from(floats(std::move(shape)), values);
}
Tensor integers(Shape shape, const std::vector<int64_t>& values) {
  return Tensor::from({ElementType::Int64, std::move(shape)}, values);
}
Tensor truth(bool holds) {
  return Tensor::from({ElementType::Bool, {}}, std::vector<uint8_t>{holds});
}

size_t launches_of(const LoadedModel& model, std::string_view template_name) {
  return std::ranges::count_if(model.variant().launches, [&](const runtime::Launch& launch) {
    return launch.config.template_name == template_name;
  });
}

class Plans : public MachineTest {
 protected:
  /// Generates as a decoder does, with `counts` new tokens in turn, and compares each run with the
  /// evaluator's of the model without state. The first input is the tokens, and the others are the
  /// states, which the outputs after the first replace.
  LoadedModel expect_same_with_state(const Graph& plain, const std::vector<StateRule>& rules,
                                     const FixedShape& counts) {
    Graph stateful = plain;
    bind_states(stateful, rules);
    LoadedModel model = load(stateful);
    Random random(5);
    std::vector<Tensor> inputs = random.inputs_for(plain, first_sizes(plain));
    for (const int64_t count : counts) {
      TensorType tokens = inputs[0].type();
      tokens.shape[tokens.rank() - 2] = count;
      inputs[0] = random.tensor(tokens);
      const std::vector<Tensor> expected = evaluate(plain, inputs);
      EXPECT_TRUE(are_close(model.run(inputs), expected, 1e-4)) << count << " tokens";
      std::copy(expected.begin() + 1, expected.end(), inputs.begin() + 1);
    }
    return model;
  }

  static SizeValues first_sizes(const Graph& graph) {
    SizeValues sizes;
    for (int id = 0; id < graph.size_count; ++id) sizes[id] = 0;
    return sizes;
  }
};

// clang-format off
TEST_P(Plans, RunOnlyTheBranchThatIsTaken) {
  LoadedModel model = load(import_text(17, R"((float[n] x, int64[1] at, bool c) => (float[] y) {
      y = If<then_branch = t () => (float[] a) { a = Gather(x, at) },
             else_branch = e () => (float[] b) { b = Concat<axis = 0>(x, x) }>(c) })"));
  const Tensor x = reals({2}, {3, 4});
  EXPECT_THAT(numbers_of(model.run({x, integers({1}, {1}), truth(true)})[0]), ElementsAre(4));
  EXPECT_THAT(numbers_of(model.run({x, integers({1}, {7}), truth(false)})[0]), ElementsAre(3, 4, 3, 4));
  EXPECT_THAT([&] { model.run({x, integers({1}, {7}), truth(true)}); }, ThrowsMessage<UserError>(HasSubstr("7 is out of range")));
}

TEST_P(Plans, LoopUntilTheDataSaysSoWithValuesThatGrow) {
  LoadedModel model = load(import_text(17, R"((float[n] x, float limit, bool go) => (float[] all, float[] sums)
      <int64 most = {9223372036854775807}> {
      all, sums = Loop<body = b (int64 i, bool c, float[] v) => (bool more, float[] longer, float sum) {
          trip = Cast<to = 1>(i)  next = Add(x, trip)  longer = Concat<axis = 0>(v, next)
          sum = ReduceSum<keepdims = 0>(longer)  more = Less(sum, limit) }>(most, go, x) })"));
  const Tensor x = reals({2}, {1, 2});
  const std::vector<Tensor> results = model.run({x, reals({}, {12}), truth(true)});
  EXPECT_THAT(numbers_of(results[0]), ElementsAre(1, 2, 1, 2, 2, 3, 3, 4));
  EXPECT_THAT(numbers_of(results[1]), ElementsAre(6, 11, 18));

  const std::vector<Tensor> none = model.run({x, reals({}, {12}), truth(false)});
  EXPECT_THAT(numbers_of(none[0]), ElementsAre(1, 2));
  EXPECT_EQ(none[1].size(), 0);
}

TEST_P(Plans, NestLoopsAndBranches) {
  const Graph graph = import_text(17, R"((float[steps, width] x, float[width] a, float[width] b) => (float[] p, float[] q, float[] y)
      <float zero = {0}, int64 many = {11}> {
      p, q, y = Scan<num_scan_inputs = 1, scan_output_axes = [1], scan_input_directions = [1],
        body = s (float[] u, float[] v, float[] row) => (float[] v, float[] w, float[] w) {
          sum = ReduceSum<keepdims = 0>(row)  rises = Greater(sum, zero)
          w = If<then_branch = t () => (float[] r) {
                   r = Loop<body = l (int64 i, bool c, float[] z) => (bool c, float[] bent) {
                       moved = Add(z, row)  bent = Tanh(moved) }>(many, , u) },
                 else_branch = e () => (float[] d) { d = Sub(u, row) }>(rises) }>(a, b, x) })");
  Random random(2);
  LoadedModel model = load(graph);
  for (const auto& [steps, width] : {std::pair(5, 3), {0, 4}, {1, 1}, {3, 17}, {2, 0}}) {
    const std::vector inputs{random.tensor(floats({steps, width})), random.tensor(floats({width})), random.tensor(floats({width}))};
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs), 1e-4)) << steps << " x " << width;
  }
}

TEST_P(Plans, NameBothInputsThatContradictEachOther) {
  LoadedModel model = load(import_text(17, R"((float[2, k] left, float[depth, 3] right) => (float[] y) { y = MatMul(left, right) })"));
  Random random(1);
  EXPECT_THAT([&] { model.run({random.tensor(floats({2, 4})), random.tensor(floats({5, 3}))}); },
              ThrowsMessage<UserError>(HasSubstr(R"(axis 0 of the input "right" is 5, but must equal axis 1 of the input "left", which is 4)")));
}

TEST_P(Plans, AppendToACacheInPlace) {
  const Graph graph = import_text(17, R"((float[1, 2, new, 16] x, float[1, 2, past, 16] past_k, float[1, 2, past, 16] past_v)
      => (float[] y, float[] present_k, float[] present_v) {
      k = Sin(x)  v = Cos(x)  present_k = Concat<axis = 2>(past_k, k)  present_v = Concat<axis = 2>(past_v, v)
      turned = Transpose<perm = [0, 1, 3, 2]>(present_k)  scores = MatMul(x, turned)
      weights = Softmax(scores)  y = MatMul(weights, present_v) })");
  const LoadedModel model = expect_same_with_state(graph, {{"present_*", "past_*"}}, {5, 1, 1, 0, 19, 1});
  for (const runtime::State& state : model.variant().states) EXPECT_EQ(state.next_arena, state.arena);
}

TEST_P(Plans, ReplaceAStateThatSlides) {
  const Graph graph = import_text(17, R"((float[new, 3] x, float[kept, 3] window, float[3] total)
      => (float[] y, float[] next_window, float[] next_total) <int64[1] from = {-4}, int64[1] to = {1000}, int64[1] first = {0}> {
      all = Concat<axis = 0>(window, x)  next_window = Slice(all, from, to, first)
      sum = ReduceSum<keepdims = 0>(all, first)  next_total = Add(total, sum)  y = Mul(x, next_total) })");
  expect_same_with_state(graph, {{"next_*", "*"}}, {1, 2, 6, 1});
}

TEST_P(Plans, ScatterIntoACacheInPlaceOnlyOnceTheRunCannotFail) {
  Graph graph = import_text(24, R"((float[1, 2, new, 4] x, int64[1] at, float[1, 2, 6, 4] past) => (float[] y, float[] present) {
      present = TensorScatter(past, x, at)  y = ReduceSum<keepdims = 0>(present) })");
  const Graph plain = graph;
  bind_states(graph, {{"present", "past"}});
  LoadedModel model = load(graph);
  EXPECT_EQ(model.variant().states[0].next_arena, model.variant().states[0].arena);
  EXPECT_EQ(launches_of(model, "scatter"), 1);

  Random random(4);
  std::vector inputs{random.tensor(floats({1, 2, 3, 4})), integers({1}, {2}), random.tensor(floats({1, 2, 6, 4}))};
  EXPECT_TRUE(are_close(model.run(inputs), evaluate(plain, inputs)));
  const std::vector<runtime::Step>& steps = model.variant().plan->steps;
  const auto check = std::ranges::find_if(steps, [](const runtime::Step& step) { return std::holds_alternative<runtime::step::Check>(step.action); });
  EXPECT_NE(check, steps.end());
  inputs[1] = integers({1}, {4});
  EXPECT_THAT([&] { model.run(inputs); }, ThrowsMessage<UserError>(HasSubstr("4 is out of range")));
}
// clang-format on

TEST_P(Plans, StoreATiedEmbeddingOnce) {
  constexpr int64_t kWords = 4100;
  constexpr int64_t kWidth = 64;
  Network net;
  const Extent count = net.open(5);
  const ValueId tokens = net.b.input("tokens", {ElementType::Int64, {count}});
  const ValueId table = net.weights({kWords, kWidth});
  const ValueId embedded = net.b.map({count, kWidth}, [&](const Coordinates& at) {
    return net.b.read(table, {cast(net.b.read(tokens, {at[0]}), ElementType::Index), at[1]});
  });
  const Tensor rows = *net.graph.values[table].constant;
  const ValueId head = net.b.constant(Tensor::generate(floats({kWidth, kWords}), [&](int64_t i) {
    return rows.at(i % kWords * kWidth + i / kWords);
  }));
  const Graph graph = net.finish({net.b.matmul(net.relu(embedded), head)});

  const TaskGraph program = to_tasks(graph, target);
  const std::vector<Workload> workloads = find_workloads(program, target, 2);
  std::vector<Selection> selections;
  selections.reserve(workloads.size());
  for (const Workload& workload : workloads) selections.push_back({workload.fallback().config});
  StepLog steps;
  const runtime::Artifact artifact = build_artifact(program, workloads, selections, target, steps);
  // A CPU pads the table to whole groups of words.
  EXPECT_EQ(artifact.weights.size(), (target.gpu ? kWords : round_up(kWords, 16)) * kWidth * 4);
  LoadedModel model(device, artifact, 2);
  for (const Tensor& input : {integers({1}, {4099}), integers({3}, {7, 0, 2000})})
    EXPECT_TRUE(are_close(model.run({input}), evaluate(graph, {input})));
}

class OpenGraphs : public MachineTest {};

TEST_P(OpenGraphs, AgreeWithTheEvaluatorAtEverySize) {
  // Each machine takes other seeds.
  const auto first = static_cast<unsigned>(1000 * machine.name.size() + machine.name.back());
  for (unsigned seed = first; seed < first + case_count() / 2 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    expect_right_at_several_sizes(random_graph(seed, /*is_open=*/true), random, 4, 1e-4);
    expect_right_at_several_sizes(random_mixed_graph(seed, /*is_open=*/true), random, 4, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Plans, ::testing::Values("avx2", "armv7", "cuda_nano", "mali"),
                         name_of_machine);
INSTANTIATE_TEST_SUITE_P(On, OpenGraphs, ::testing::ValuesIn(machine_names()), name_of_machine);

}  // namespace
}  // namespace onnxc::test

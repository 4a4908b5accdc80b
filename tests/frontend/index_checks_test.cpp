// Indices out of range: which fail a run, which a compilation, and which need no check at all.

#include <gmock/gmock.h>

#include "driver/pipeline.h"
#include "driver/reports/seeded_inputs.h"
#include "ir/evaluator.h"
#include "targets/presets.h"
#include "text_model.h"

namespace onnxc::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// The message of a run that fails, or else "".
std::string failure_of_run(const Graph& graph, const std::vector<Numbers>& inputs) {
  try {
    run(graph, inputs);
    return "";
  } catch (const UserError& failure) {
    return failure.what();
  }
}

TaskGraph optimized(const Graph& graph) {
  StepLog steps;
  return optimize(graph, *find_target("x86-64"), steps);
}

/// A model whose first input holds indices. They are tried as the first of its elements.
struct IndexedModel {
  std::string name;
  std::string graph;
  int64_t least;
  int64_t most;
  std::string rule;
};

void PrintTo(const IndexedModel& model, std::ostream* out) { *out << model.name; }

// clang-format off
const std::vector<IndexedModel> kIndexedModels = {
  {"Gather", "(int64[2,2] i, float[2,5] x) => (float[] y) { y = Gather<axis = 1>(x, i) }",
   -5, 4, R"(node "y" (Gather) takes indices from -5 to 4)"},
  {"GatherElements", "(int32[1,2] i, float[3,2] x) => (float[] y) { y = GatherElements(x, i) }",
   -3, 2, "(GatherElements) takes indices from -3 to 2"},
  {"GatherND", R"((int64[2,1,2] i, float[2,3,9] x) => (float[] y) {
     y = GatherND<batch_dims = 1>(x, i) })", -3, 2, "indices in column 0 from -3 to 2"},
  {"GatherNDOfStackedColumns", R"((int64[1] i, float[9,3] x) => (float[] y)
     <int64[2,1] rows = {8, 7}, int64[2] shape = {2, 1}> {
     columns = Expand(i, shape)  both = Concat<axis = 1>(rows, columns)  y = GatherND(x, both) })",
   -3, 2, "indices in column 1 from -3 to 2"},
  {"ScatterElements", R"((int64[2] i, float[3] x, float[2] u) => (float[] y) {
     y = ScatterElements(x, i, u) })", -3, 2, "(ScatterElements) takes indices from -3 to 2"},
  {"ScatterND", R"((int64[1,2] i, float[2,7] x, float[1] u) => (float[] y) {
     y = ScatterND(x, i, u) })", -2, 1, "(ScatterND) takes indices in column 0 from -2 to 1"},
  {"TensorScatter", R"((int64[1] i, float[1,5,1] x, float[1,2,1] u) => (float[] y) {
     y = TensorScatter(x, u, i) })", 0, 3, "write indices from 0 to 3"},
  {"MaxUnpool", R"((int64[1,1,2] i, float[1,1,2] x) => (float[] y) {
     y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, i) })", 0, 3, "indices from 0 to 3"},
  {"Loss", R"((int64[2] i, float[2,3] x) => (float[] y) {
     y = SoftmaxCrossEntropyLoss<ignore_index = -100>(x, i) })",
   0, 2, "labels from 0 to 2, or -100"},
  {"RotaryEmbedding", R"((int64[1,2] i, float[1,1,2,2] x, float[6,1] t) => (float[] y) {
     y = RotaryEmbedding(x, t, t, i) })", 0, 5, "position_ids from 0 to 5"},
  {"Attention", R"((int64[1] i, float[1,1,3,1] x) => (float[] y) {
     y = Attention(x, x, x, , , , i) })", 0, 3, "nonpad_kv_seqlen from 0 to 3"},
  {"ReverseSequence", "(int64[2] i, float[4,2] x) => (float[] y) { y = ReverseSequence(x, i) }",
   0, 4, "lengths from 0 to 4"},
  {"RNN", R"((int32[1] i, float[3,1,1] x, float[1,1,1] w) => (float[] y) {
     y = RNN(x, w, w, , i) })", 0, 3, "sequence_lens from 0 to 3"},
  {"RoiAlign", R"((int64[1] i, float[2,1,4,4] x, float[1,4] r) => (float[] y) {
     y = RoiAlign(x, r, i) })", 0, 1, "batch indices from 0 to 1"},
  {"MaxRoiPool", R"((float[1,5] r, float[2,1,4,4] x) => (float[] y) {
     y = MaxRoiPool<pooled_shape = [1, 1]>(x, r) })", 0, 1, "batch indices from 0 to 1"},
  {"AClipThatIsTooWide", R"((int64[1] i, float[3] x) => (float[] y)
     <int64 low = {-4}, int64 high = {3}> { j = Clip(i, low, high)  y = Gather(x, j) })",
   -3, 2, "indices from -3 to 2"},
  {"AFunction", R"((int64[1] i, float[3] x) => (float[] y) { y = local.F(x, i) }
     <domain: "local", opset_import: ["" : 24]> F (x, i) => (row) { row = Gather(x, i) })",
   -3, 2, R"(node "y/row" (Gather))"},
};
// clang-format on

class IndexedModels : public ::testing::TestWithParam<IndexedModel> {};

TEST_P(IndexedModels, RunUpToTheEndsOfTheRangeAndFailPastThem) {
  const IndexedModel& model = GetParam();
  const Graph graph = import_text(24, model.graph);
  const auto failure_with = [&](int64_t index) {
    Numbers indices(graph.type(graph.inputs[0].value).size().fixed());
    indices[0] = static_cast<double>(index);
    return failure_of_run(graph, {indices});
  };
  EXPECT_EQ(failure_with(model.least), "");
  EXPECT_EQ(failure_with(model.most), "");
  for (const int64_t index : {model.least - 1, model.most + 1})
    EXPECT_THAT(
        failure_with(index),
        AllOf(HasSubstr(fmt::format("value {} is out of range", index)), HasSubstr(model.rule)));
}

TEST_P(IndexedModels, GetSeededInputsThatRun) {
  const Graph graph = import_text(24, GetParam().graph);
  for (unsigned seed = 0; seed < 4; ++seed)
    EXPECT_NO_THROW(evaluate(graph, seeded_inputs(graph, seed)));
}

INSTANTIATE_TEST_SUITE_P(Of, IndexedModels, ::testing::ValuesIn(kIndexedModels));

TEST(IndexChecks, LetTheIgnoredLabelPass) {
  const Graph graph = import_text(17, R"((int64[2] i, float[2,3] x) => (float[] y) {
      y = NegativeLogLikelihoodLoss<ignore_index = -100>(x, i) })");
  EXPECT_EQ(failure_of_run(graph, {{-100, 1}}), "");
  EXPECT_THAT(failure_of_run(graph, {{-100, -99}}), HasSubstr("value -99"));
}

TEST(IndexChecks, JudgeEachColumnByItsOwnAxis) {
  const Graph graph =
      import_text(17, "(int64[2,2] i, float[9,2] x) => (float[] y) { y = GatherND(x, i) }");
  EXPECT_EQ(failure_of_run(graph, {{8, 1, -9, -2}}), "");
  EXPECT_THAT(failure_of_run(graph, {{8, 1, 0, 2}}), HasSubstr("column 1 from -2 to 1"));
}

TEST(IndexChecks, IgnoreNumbersThatASliceLeavesOut) {
  const Graph graph = import_text(17, R"((int64[3] i, float[2] x) => (float[] y)
      <int64[1] start = {0}, int64[1] end = {2}> { j = Slice(i, start, end)  y = Gather(x, j) })");
  EXPECT_EQ(failure_of_run(graph, {{0, 1, 99}}), "");
  EXPECT_THAT(failure_of_run(graph, {{0, 99, 1}}), HasSubstr("value 99"));
}

TEST(IndexChecks, CountOnlyInTheBranchesThatAreTaken) {
  const Graph graph = import_text(17, R"((bool a, bool b, int64 i, float[2] x) => (float[] y) {
      y = If<then_branch = t () => (float[] inner) {
               inner = If<then_branch = u () => (float[] p) { p = ReduceSum<keepdims = 0>(x) },
                          else_branch = v () => (float[] q) { q = local.F(x, i) }>(b) },
             else_branch = e () => (float[] r) { r = ReduceMax<keepdims = 0>(x) }>(a) }
      <domain: "local", opset_import: ["" : 17]> F (x, i) => (row) { row = Gather(x, i) })");
  EXPECT_EQ(failure_of_run(graph, {{0}, {0}, {7}}), "");
  EXPECT_EQ(failure_of_run(graph, {{0}, {1}, {7}}), "");
  EXPECT_EQ(failure_of_run(graph, {{1}, {1}, {7}}), "");
  EXPECT_EQ(failure_of_run(graph, {{1}, {0}, {1}}), "");
  EXPECT_THAT(failure_of_run(graph, {{1}, {0}, {7}}), HasSubstr(R"(node "y/inner/q/row")"));
}

TEST(IndexChecks, LetABranchIndexAnEmptyCacheUnlessItIsTaken) {
  const Graph graph = import_text(17, R"((bool c, float[0] past, float x) => (float[] y)
      <int64 first = {0}> {
      y = If<then_branch = t () => (float[] a) { a = Gather(past, first) },
             else_branch = e () => (float[] b) { b = Neg(x) }>(c) })");
  EXPECT_EQ(failure_of_run(graph, {{0}}), "");
  EXPECT_THAT(failure_of_run(graph, {{1}}),
              AllOf(HasSubstr("value 0"), HasSubstr("axis is empty")));
}

TEST(IndexChecks, CountOnlyInTheTripsBeforeALoopStops) {
  const Graph graph = import_text(17, R"((float limit, float[3] x, float start) => (float[] y)
      <int64 most = {5}> {
      y = Loop<body = b (int64 trip, bool c, float last) => (bool more, float item) {
        item = Gather(x, trip)  more = Less(item, limit) }>(most, , start) })");
  EXPECT_EQ(failure_of_run(graph, {{3}}), "");
  EXPECT_THAT(failure_of_run(graph, {{4}}), HasSubstr("value 3 is out of range"));
}

TEST(IndexChecks, AreLeftOutWhereIndicesAreBounded) {
  const std::string tail = " y = Gather(table, j) }";
  const std::string head = R"((float[256] x, float[256,2] table, int64[4] i, uint8[4] byte)
      => (float[] y) <int64 zero = {0}, int64 top = {255}, int64[1] k = {3}, int64 two = {2}> {)";
  const auto checks_for = [&](const char* indices) {
    return import_text(17, head + indices + tail).checks;
  };
  for (const char* indices :
       {"j = ArgMax(x)", "best, j = TopK(x, k)", "j = Clip(i, zero, top)", "j = Cast<to = 7>(byte)",
        "a = ArgMin(x)  j = Div(a, two)", "j = Mod<fmod = 1>(i, top)",
        "m = Equal(i, two)  n = Cast<to = 7>(m)  s = CumSum(n, zero)  j = Add(s, two)"})
    EXPECT_THAT(checks_for(indices), ::testing::IsEmpty()) << indices;
  for (const char* indices : {"a = ArgMax(x)  j = Add(a, two)", "j = Clip(i, zero)",
                              "j = Cast<to = 7>(x)", "j = Mul(i, two)"})
    EXPECT_EQ(checks_for(indices).size(), 1) << indices;
}

TEST(IndexChecks, SeeThatNarrowIntegersWrap) {
  const Graph graph = import_text(17, R"((int32[1] i, float[200] x) => (float[] y)
      <int32 low = {100}, int32 high = {199}> {
      j = Clip(i, low, high)  k = Cast<to = 3>(j)  n = Cast<to = 7>(k)  y = ReverseSequence(m, n)
      m = Unsqueeze(x, one)  one = Constant<value_ints = [1]>() })");
  EXPECT_THAT(failure_of_run(graph, {{199}}), HasSubstr("value -57"));
}

TEST(IndexChecks, ThatAreEqualAreOneTaskOnTheNumbersBeforeTheirBroadcast) {
  const TaskGraph program = optimized(import_text(17, R"(
      (int32[1,1] i, float[5,4096] a, float[5,4096] b) => (float[] y, float[] z)
      <int64[2] shape = {1, 4096}> {
      wide = Cast<to = 7>(i)  j = Expand(wide, shape)  y = GatherElements(a, j)
      k = Expand(i, shape)  z = GatherElements(b, k) })"));
  ASSERT_EQ(program.graph.checks.size(), 1);
  EXPECT_THAT(program.graph.checks[0].rule, HasSubstr(R"(node "y")"));
  ASSERT_EQ(std::ranges::count(program.tasks, "check_indices", &Task::name), 1);
  EXPECT_EQ(std::ranges::find(program.tasks, "check_indices", &Task::name)->flops(),
            kFindingsMultiple);
}

TEST(IndexChecks, OnComputedConstantsAreSettledAtCompileTime) {
  const auto with_rows = [](int rows) {
    return optimized(import_text(17, fmt::format(R"((float[{},2] x) => (float[] y)
        <int64 zero = {{0}}, int64 end = {{100}}, int64 one = {{1}}> {{
        i = Range(zero, end, one)  twice = Add(i, i)  j = Sub(twice, i)  y = Gather(x, j) }})",
                                                 rows)));
  };
  EXPECT_THAT(with_rows(100).graph.checks, ::testing::IsEmpty());
  EXPECT_THAT([&] { with_rows(99); },
              ThrowsMessage<UserError>(HasSubstr(R"(99 is out of range: node "y" (Gather))")));
}

}  // namespace
}  // namespace onnxc::test

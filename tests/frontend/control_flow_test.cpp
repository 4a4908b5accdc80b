// Local functions, branches, loops, the sequences that they pass, and states.

#include "examples.h"
#include "frontend/bind_states.h"
#include "ir/evaluator.h"

namespace onnxc::test {
namespace {

using ::testing::ElementsAre;

// clang-format off
const std::vector<Example> kInlinedExamples = {
  {"NestedFunctionsPassAttributesOn", 17,
   R"((float[2] x) => (float[] y) { a = local.Outer<gain = 2.0>(x)  y = local.Outer<gain = 3.0>(a) }
      <domain: "local", opset_import: ["" : 17]> Outer <gain> (x) => (y) {
        y = local.Inner<slope : float = @gain>(x) }
      <domain: "local", opset_import: ["" : 17]> Inner <slope> (x) => (y) {
        y = LeakyRelu<alpha : float = @slope>(x) })",
   {2}, {-6, 1}, {{-1, 1}}},
  {"AnAttributeOrInputThatTheCallOmitsIsOmitted", 17,
   R"((float[2] x) => (float[] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 17]> F <slope> (x, low) => (y) {
        a = LeakyRelu<alpha : float = @slope>(x)  y = Clip(a, low) })",
   {2}, {-1, 1}, {{-100, 1}}},
  {"AFunctionHasItsOwnOpset", 17,
   R"((float[3] x) => (float[] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 9]> F (x) => (y) { y = Clip<max = 2.0>(x) })",
   {3}, {1, 2, 2}},
  {"TheBranchNotTakenMayHoldAnything", 17,
   R"((float[2,1] x) => (float[] y) <int64 two = {2}> {
        y = If<then_branch = t () => (float[] a) { a = Squeeze(late) },
               else_branch = e () => (float[] b) { b = Mystery(x) }>(is_two)
        late = Neg(x)  size = Size(x)  is_two = Equal(size, two) })",
   {2}, {-1, -2}},
  {"ARunTimeConditionPicksItsBranch", 17,
   R"((float[2] x, bool[1] c) => (float[] y) {
        y = If<then_branch = t () => (float[] a) { a = Sqrt(x) },
               else_branch = e () => (float[] a) { a = Abs(x) }>(c) })",
   {2}, {4, 9}, {{-4, 9}, {0}}},
  {"ALoopFillsASequenceThroughANestedBranch", 17,
   R"((float[3] x) => (float[] y) <int64 trips = {3}, int64 one = {1}> {
        none = SequenceEmpty()
        all = Loop<body = b (int64 i, bool c, float[] s) => (bool c, float[] longer) {
          is_one = Equal(i, one)  picked = Gather(x, i)
          item = If<then_branch = t () => (float[] a) { a = Neg(picked) },
                    else_branch = e () => (float[] picked) {}>(is_one)
          longer = SequenceInsert(s, item) }>(trips, , none)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all) })",
   {3}, {1, -2, 3}},
  {"ALoopStopsWhenItsConditionFolds", 17,
   R"((float[1] x) => (float[] last, float[] y) <int64 most = {9223372036854775807}, int64 two = {2}> {
        last, y = Loop<body = b (int64 i, bool c, float[] v) => (bool more, float[] w, float[] w) {
          more = Less(i, two)  w = Add(v, v) }>(most, , x) })",
   {3, 1}, {2, 4, 8}},
  {"ALoopStopsWhenTheDataSaysSo", 17,
   R"((float x) => (float[] y) <int64 most = {6}, float limit = {5}> {
        y = Loop<body = b (int64 i, bool c, float v) => (bool more, float w) {
          w = Add(v, v)  more = Less(w, limit) }>(most, , x) })",
   {}, {8}},
  {"ScanWalksBackwardsAlongAnInnerAxis", 16,
   R"((float[2] start, float[2,2] x) => (float[] total, float[] y) {
        total, y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                        scan_output_axes = [1], scan_output_directions = [1],
                        body = b (float[] sum, float[] row) => (float[] next, float[] next) {
          next = Add(sum, row) }>(start, x) })",
   {2, 2}, {4, 3, 9, 6}},
  {"SequencesAreSplitEditedAndMapped", 17,
   R"((float[5] x) => (float[] y) <int64 two = {2}, int64 first = {0}, int64 last = {-1}> {
        parts = SplitToSequence(x, two)  tail = SequenceAt(parts, last)  fewer = SequenceErase(parts)
        turned = SequenceInsert(fewer, tail, first)
        scaled = SequenceMap<body = b (float[] p, float[] k) => (float[] q) { q = Mul(p, k) }>(turned, tail)
        y = ConcatFromSequence<axis = 0>(scaled) })",
   {5}, {25, 5, 10, 15, 20}},
  {"OptionalsAreKnownAtCompileTime", 17,
   R"((float[2] x) => (float[] y) {
        none = Optional()  some = Optional(x)  has = OptionalHasElement(none)
        y = If<then_branch = t () => (float[] a) { a = OptionalGetElement(none) },
               else_branch = e () => (float[] b) { b = OptionalGetElement(some) }>(has) })",
   {2}, {1, 2}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Inlined, Operators, ::testing::ValuesIn(kInlinedExamples));

Tensor counting(const Shape& shape) {
  return Tensor::generate({ElementType::Float32, shape},
                          [](int64_t i) { return Scalar::from_float(static_cast<double>(i + 1)); });
}

/// Returns a model that squeezes the last axis of `x` as PyTorch does, and goes on with `rest`.
std::string after_a_squeeze(const std::string& rest) {
  return R"((float[2, n] x) => (float[] y) <int64[1] last = {1}, int64[1] one = {1}> {
      shape = Shape(x)  length = Gather(shape, last)  is_one = Equal(length, one)
      z = If<then_branch = t () => (float[] a) { a = Squeeze(x, last) },
             else_branch = e () => (float[] b) { b = Identity(x) }>(is_one) )" +
         rest + "}";
}

TEST(Branches, OfTwoRanksKeepTheLowerIfTheRestAllowsIt) {
  const Graph graph = import_text(17, after_a_squeeze("y = Neg(z)"));
  EXPECT_EQ(graph.shape(graph.inputs[0].value), (Shape{2, 1}));
  EXPECT_THAT(numbers_of(evaluate(graph, {counting({2, 1})})[0]), ElementsAre(-1, -2));
}

TEST(Branches, OfTwoRanksKeepTheHigherIfTheRestNeedsIt) {
  const Graph graph = import_text(17, after_a_squeeze("y = Transpose<perm = [1, 0]>(z)"));
  EXPECT_THAT(numbers_of(evaluate(graph, {counting({2, 2})})[0]), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT([&] { evaluate(graph, {counting({2, 1})}); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("another rank")));
}

/// Makes `z` a scalar or a list of one, as `c` says.
std::string after_a_scalar_or_list(const std::string& rest) {
  return R"((float[3] x, bool c) => (float[] y) <float two = {2}, float[1] ten = {10}> {
      z = If<then_branch = t () => (float[] a) { a = Identity(two) },
             else_branch = e () => (float[] b) { b = Identity(ten) }>(c) )" +
         rest + "}";
}

TEST(Branches, OfTwoRanksAreBothKeptIfTheResultIsOnlyBroadcast) {
  const Graph graph = import_text(17, after_a_scalar_or_list("w = CastLike(x, z)  y = Mul(w, z)"));
  EXPECT_THAT(numbers_of(run(graph, {{1, 2, 3}, {1}})[0]), ElementsAre(2, 4, 6));
  EXPECT_THAT(numbers_of(run(graph, {{1, 2, 3}, {0}})[0]), ElementsAre(10, 20, 30));
}

TEST(Branches, OfTwoRanksNeverShowAPaddedRank) {
  for (const char* rest :
       {"y = Identity(z)", "y = Mul(z, two)", "y = Mul(z, z)",
        "s = SequenceConstruct(z)  i = Constant<value_int = 0>()  y = SequenceAt(s, i)",
        R"(y = If<then_branch = t () => (float[] p) { p = Neg(z) },
                                     else_branch = e () => (float[] q) { q = Abs(z) }>(c))"}) {
    SCOPED_TRACE(rest);
    const Graph graph = import_text(17, after_a_scalar_or_list(rest));
    EXPECT_EQ(run(graph, {{1, 2, 3}, {1}})[0].shape(), FixedShape{});
    EXPECT_THAT([&] { run(graph, {{1, 2, 3}, {0}}); },
                ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("another rank")));
  }
}

TEST(Branches, ThatCannotRunFailOnlyTheRunsThatTakeThem) {
  const Graph graph =
      import_text(17, R"((float[3] x, bool c) => (float[] y) <int64[1] wrong = {4}> {
      y = If<then_branch = t () => (float[] a) { a = Reshape(x, wrong) },
             else_branch = e () => (float[] b) { b = Neg(x) }>(c) })");
  EXPECT_THAT(numbers_of(run(graph, {{1, 2, 3}, {0}})[0]), ElementsAre(-1, -2, -3));
  EXPECT_THAT([&] { run(graph, {{1, 2, 3}, {1}}); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("(Reshape)")));
}

TEST(Loops, OfManyTripsAreNotUnrolledAndKeepFixedShapes) {
  const Graph graph =
      import_text(17, R"((float x) => (float[] last, float[] y) <int64 trips = {20000}> {
      last, y = Loop<body = b (int64 i, bool c, float v) => (bool c, float w, float w) { w = Add(v, x) }>(trips, , x) })");
  EXPECT_LT(graph.nodes.size(), 4);
  EXPECT_EQ(graph.shape(graph.outputs[1].value), Shape{20000});
  EXPECT_THAT(numbers_of(run(graph)[0]), ElementsAre(20001));
}

TEST(States, StartEmptyOnlyAlongAnAxisThatGrows) {
  const auto first_shape = [](const std::string& model, const ImportOptions& options = {}) {
    Graph graph = import_text(17, model, options);
    bind_states(graph, {{"t", "s"}});
    return to_string(graph.states.at(0).first_shape);
  };
  EXPECT_EQ(first_shape(R"((float[n, b, 4] x, float[b, 4] s) => (float[] t) {
      t = Scan<num_scan_inputs = 1, body = f (float[] u, float[] row) => (float[] v) { v = Add(u, row) }>(s, x) })"),
            "[b, 4]");
  EXPECT_EQ(
      first_shape(
          R"((float[b, 4] x, float[other, 4] s) => (float[] y, float[] t) { y = Neg(s)  t = Neg(x) })"),
      "[b, 4]");
  EXPECT_EQ(first_shape(R"((float[b, n] x, float[b, n] s, bool c) => (float[] t) {
      t = If<then_branch = f () => (float[] u) { u = Concat<axis = 1>(s, x) },
             else_branch = g () => (float[] v) { v = Neg(x) }>(c) })"),
            "[b, 0]");

  ImportOptions never_empty;
  never_empty.ranges["past"] = {1, 64};
  EXPECT_THAT(
      [&] {
        first_shape("(float[n] x, float[past] s) => (float[] t) { t = Concat<axis = 0>(s, x) }",
                    never_empty);
      },
      ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("a range from 0")));
}

TEST(States, MustPairLikeTensors) {
  const Graph graph =
      import_text(17, R"((float[n] x, float[2] h) => (float[] y, float[] next_h, float[] both) {
      y = Neg(x)  next_h = Neg(h)  both = Concat<axis = 0>(h, h) })");
  const auto refuses = [&](const std::vector<StateRule>& rules, const char* words) {
    Graph copy = graph;
    EXPECT_THAT([&] { bind_states(copy, rules); },
                ::testing::ThrowsMessage<UserError>(::testing::HasSubstr(words)));
  };
  refuses({{"next_*", "h"}}, "as many *");
  refuses({{"h", "next_h"}}, "matches no output");
  refuses({{"next_*", "past_*"}}, R"("past_h", which is no input)");
  refuses({{"both", "h"}}, "float32[4]");
  refuses({{"next_h", "h"}, {"next_*", "*"}}, "a second time");
  refuses({{"y", "x"}}, "--dim n=N");
}

TEST(Scan, ARowMayDecideAShape) {
  const Graph graph = import_text(17, R"(
    (float[6] x) => (float[] y) <int64[2,2] shapes = {2, 3, 3, 2}> {
      y = Scan<num_scan_inputs = 1, body = b (float[] s, int64[] row) => (float[] t) {
        t = Reshape(s, row) }>(x, shapes) })");
  EXPECT_EQ(graph.shape(graph.outputs[0].value), (Shape{3, 2}));
}

TEST(Functions, HaveDefaultsAndOverloads) {
  const std::string function = R"(<domain: "local", opset_import: ["" : 17]> F (x) => (y) {
      y = LeakyRelu<alpha : float = @slope>(x) })";
  const ScratchFolder folder;
  const std::string file = overloaded_model_file(
      "(float[1] x) => (float[] a, float[] b, float[] c) {"
      "  a = local.F(x)  b = local.F(x)  c = local.F<slope = 7.0>(x) }" +
          function + function,
      {"one", "two", "two"}, {{"one", "slope", 2}, {"two", "slope", 3}});
  const Graph graph = import_onnx(folder.write("model.onnx", file), {});
  const std::vector<Tensor> outputs = run(graph, {{-1}});
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(-2));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(-3));
  EXPECT_THAT(numbers_of(outputs[2]), ElementsAre(-7));
  EXPECT_THAT(graph.nodes[1].origin.onnx_nodes, ElementsAre("b/y"));
}

TEST(Functions, CannotMultiplyWithoutBound) {
  std::string text = "(float[1] x) => (float[] y) { y = local.F0(x) }";
  const std::string header = R"(<domain: "local", opset_import: ["" : 17]>)";
  for (int level = 0; level < 40; ++level)
    text += fmt::format("{0} F{1} (x) => (y) {{ a = local.F{2}(x)  y = local.F{2}(a) }}", header,
                        level, level + 1);
  EXPECT_THAT([&] { import_text(17, text + header + "F40 (x) => (x) {}"); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("more than 250000 nodes")));
}

}  // namespace
}  // namespace onnxc::test

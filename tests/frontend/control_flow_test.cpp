// What the importer inlines: local functions, branches, loops, and the sequences that they pass.

#include "examples.h"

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
  {"ARunTimeConditionSelects", 17,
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
  {"TripsAfterARunTimeBreakChangeNothing", 17,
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

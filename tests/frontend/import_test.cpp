// A model's interface, its order of nodes and its files.

#include <gmock/gmock.h>

#include <array>

#include "frontend/messages.h"
#include "support/shell_words.h"
#include "text_model.h"

namespace onnxc::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

TEST(Import, KeepsUnusedInputsAndLeavesInitializersOut) {
  const Graph graph = import_text(9, R"(
      (float[1] unused, float[2] w = {10, 20}, float[2] x) => (float[] y, float[] x, float[] w) {
        y = Add(x, w) })");
  EXPECT_THAT(names_of(graph.inputs), ElementsAre("unused", "x"));
  EXPECT_THAT(names_of(graph.outputs), ElementsAre("y", "x", "w"));
  const std::vector<Tensor> outputs = run(graph);
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(11, 22));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(1, 2));
  EXPECT_THAT(numbers_of(outputs[2]), ElementsAre(10, 20));
}

TEST(Import, InfersShapesThroughShapeArithmetic) {
  const Graph graph = import_text(13, R"(
      (float[batch,2,3] x) => (float[7,7] y) <int64 first = {0}, int64[1] axes = {0},
                                              int64[1] rest = {-1}> {
        shape = Shape(x)  count = Gather(shape, first)  list = Unsqueeze(count, axes)
        flat = Concat<axis = 0>(list, rest)  y = Reshape(x, flat) })",
                                  {.dimensions = {{"batch", 4}}});
  EXPECT_EQ(graph.shape(graph.outputs[0].value), (Shape{4, 6}));
  EXPECT_EQ(graph.nodes.size(), 1);
}

TEST(Import, ComputesLargeConstantsOnlyForAShape) {
  const Graph graph = import_text(13, R"(
      (float[1] x) => (float[] y) <int64[1] length = {100}> {
        ones = ConstantOfShape<value = int64[1] {1}>(length)  total = ReduceSum(ones)
        y = Expand(x, total) })");
  EXPECT_EQ(graph.shape(graph.outputs[0].value), Shape{100});
  EXPECT_FALSE(graph.values[graph.nodes[0].output()].constant);
}

TEST(Import, AGivenShapeBindsNamesForOtherInputs) {
  const Graph graph =
      import_text(13, "(float[n,?] a, float[n,1] b) => (float[] y) { y = Add(a, b) }",
                  {.shapes = {{"a", {3, 2}}}});
  EXPECT_EQ(graph.shape(graph.inputs[1].value), (Shape{3, 1}));
}

TEST(Import, CuttingDropsWhatIsNoLongerNeeded) {
  const Graph graph = import_text(13, R"(
      (float[2] x, string[open] other) => (float[] y) {
        negative = Neg(x)  positive = Abs(x)  y = Mystery(negative, other, undefined) })",
                                  {.outputs = {"positive", "negative"}});
  EXPECT_THAT(names_of(graph.inputs), ElementsAre("x"));
  EXPECT_THAT(names_of(graph.outputs), ElementsAre("positive", "negative"));
  EXPECT_THAT(numbers_of(run(graph)[1]), ElementsAre(-1, -2));
}

TEST(Import, KeepsTheOrderOfSortedNodes) {
  const Graph graph =
      import_text(13, "(float[2] x) => (float[] y) { a = Neg(x)  b = Abs(x)  y = Sub(b, a) }");
  EXPECT_EQ(graph.nodes[0].origin.label, "neg");
}

TEST(Import, SortsAndEvaluatesALongChainListedBackwards) {
  constexpr int kLength = 20000;
  std::string text = fmt::format(R"((float[1] x) => (float[] y) <int64[1] length = {{65}}> {{
      y = Expand(x, total)  total = ReduceSum(v{}) )",
                                 kLength);
  for (int i = kLength; i > 0; --i) text += fmt::format("v{} = Neg(v{}) ", i, i - 1);
  const Graph graph =
      import_text(13, text + "v0 = ConstantOfShape<value = int64[1] {1}>(length) }");
  EXPECT_EQ(graph.shape(graph.outputs[0].value), Shape{65});
}

TEST(Import, ReadsNarrowTypesFromWideFields) {
  const std::vector<Tensor> outputs = run(import_text(13, R"(
      () => (int8[] a, bool[] b, uint32[] c)
      <int8[2] a = {-128, 5}, bool[2] b = {0, 1}, uint32[1] c = {4000000000}> {})"));
  EXPECT_THAT(numbers_of(outputs[0]), ElementsAre(-128, 5));
  EXPECT_THAT(numbers_of(outputs[1]), ElementsAre(0, 1));
  EXPECT_THAT(numbers_of(outputs[2]), ElementsAre(4e9));
}

std::string weights_file() {
  constexpr std::array kWeights = {1.0F, 2.0F, 3.0F, 4.0F};
  return {reinterpret_cast<const char*>(kWeights.data()), sizeof kWeights};
}

TEST(ExternalData, IsReadAtItsOffset) {
  const ScratchFolder folder;
  folder.write("data/weights", weights_file());
  const fs::path model = folder.write(
      "model.onnx",
      external_data_model_file({{"location", "data/weights"}, {"offset", "4"}, {"length", "8"}}));
  EXPECT_THAT(numbers_of(run(import_onnx(model, {}))[0]), ElementsAre(2, 3));
}

TEST(ExternalData, LoadsFromACacheOfLinks) {
  const ScratchFolder cache;
  cache.write("blobs/1a", external_data_model_file({{"location", "model.data"}}));
  cache.write("blobs/2b", weights_file());
  const fs::path snapshot = cache.path() / "snapshots/main";
  fs::create_directories(snapshot);
  fs::create_symlink("../../blobs/1a", snapshot / "model.onnx");
  fs::create_symlink("../../blobs/2b", snapshot / "model.data");
  EXPECT_THAT(numbers_of(run(import_onnx(snapshot / "model.onnx", {}))[0]), ElementsAre(1, 2));
}

// Labels become the names of kernels in generated code.
TEST(Import, TakesLabelsFromOperatorsAndNeverFromTheModel) {
  const Graph graph = import_text(17, R"((float[2] x) => (float[] y) { y = local.Chosen(x) }
      <domain: "local", opset_import: ["" : 17]> Chosen (x) => (named) { named = Neg(x) })");
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(graph.nodes[0].origin.label, "neg");
}

TEST(Messages, NamesInCommandsStayText) {
  EXPECT_EQ(to_pasteable_word("input.1=1x3"), "input.1=1x3");
  EXPECT_EQ(to_pasteable_word("$(a) b"), "'$(a) b'");
  EXPECT_EQ(to_pasteable_word("it's\n"), R"('it'\''s'$'\x0a''')");
}

}  // namespace
}  // namespace onnxc::test

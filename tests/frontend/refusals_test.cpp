#include <gmock/gmock.h>

#include "text_model.h"

namespace onnxc::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using Phrases = std::vector<std::string>;

void expect_refusal(const fs::path& model, const Phrases& phrases,
                    const ImportOptions& options = {}) {
  try {
    import_onnx(model, options);
    ADD_FAILURE() << "imported, but should be refused with: " << phrases[0];
  } catch (const UserError& error) {
    EXPECT_THAT(error.what(), HasSubstr(model.string()));
    for (const std::string& phrase : phrases) EXPECT_THAT(error.what(), HasSubstr(phrase));
  }
}

struct BadModel {
  std::string name;
  std::string graph;
  Phrases phrases;
  ImportOptions options;
};

void PrintTo(const BadModel& model, std::ostream* out) { *out << model.name; }

const std::string kOpenModel =
    "(float[batch,3,height] image, float[?,2] boxes) => (float[] y) { y = Relu(image) }";

// clang-format off
const std::vector<BadModel> kBadModels = {
  {"UnsupportedOperatorsAllAtOnce",
   "(float[2] x) => (float[] y) { a = Mystery(x)  b = Mystery(a)  y = my.plugins.Relu(b) }",
   {R"("Mystery" at nodes "a", "b")", R"("Relu" of the domain "my.plugins" at node "y")"}},
  {"UnsupportedOperatorsInFunctionsAndSubgraphs",
   R"((float[2] x, bool c) => (float[] y) {
        call = local.F(x)
        y = If<then_branch = t () => (float[] a) { a = Riddle(call) },
               else_branch = e () => (float[] b) { b = Enigma(x) }>(c) }
      <domain: "local", opset_import: ["" : 17]> F (x) => (y) { y = Mystery(x) })",
   {R"("Mystery" at node "call/y")", R"("Riddle" at node "y/a")", R"("Enigma" at node "y/b")"}},
  {"UnsupportedOperatorsWithTheCutBeforeThem",
   R"((float[1,4,4] x) => (float[] y, float[] side) <int64 most = {3}> {
        boxes = MatMul(x, x)  scores = Sigmoid(x)  masks = Neg(x)  side = Relu(x)  size = Shape(x)
        kept = Mystery(boxes, scores, most)  found = Riddle(kept)
        picked = Gather(masks, found)  y = Expand(picked, size) })",
   {R"("Mystery" at node "kept")",
    R"("Riddle" at)", "with --outputs boxes,scores,masks,side"}},
  {"UnsupportedOperatorInTheBranchTaken",
   R"((float[2] x) => (float[] y) <bool c = {1}> {
        early = MatMul(x, x)
        y = If<then_branch = t () => (float[] a) { a = Mystery(early) },
               else_branch = e () => (float[] b) { b = Abs(x) }>(c) })",
   {R"(node "y/a" (Mystery))", "with --outputs early"}},
  {"FunctionThatCallsItself",
   R"((float[2] x) => (float[] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 17]> F (x) => (y) { y = local.F(x) })",
   {"nested more than 64 deep"}},
  {"AttributeThatTheFunctionLacks",
   R"((float[2] x) => (float[] y) { y = local.F<gain = 2>(x) }
      <domain: "local", opset_import: ["" : 17]> F (x) => (y) { y = Neg(x) })",
   {R"(the function has no attribute "gain")"}},
  {"BranchesOfTwoTypes",
   R"((float[2] x, int64[2] z, bool c) => (float[] y) {
        y = If<then_branch = t () => (float[] a) { a = Neg(x) },
               else_branch = e () => (int64[] b) { b = Neg(z) }>(c) })",
   {"one branch gives float32[2], and the other int64[2]"}},
  {"SequenceThatGrowsUntilTheDataSaysSo",
   R"((float[2] x, bool go) => (float[] y) <int64 n = {99999999}> {
        none = SequenceEmpty()
        all = Loop<body = b (int64 i, bool c, float[] s) => (bool c, float[] t) {
            t = SequenceInsert(s, x) }>(n, go, none)
        y = ConcatFromSequence<axis = 0>(all) })",
   {"the run decides the trips"}},
  {"SequenceAsAnOutput", "(float[2] x) => (float[] y) { y = SequenceConstruct(x) }",
   {R"(the output "y" is a sequence)"}},
  {"SequenceForATensor", "(float[2] x) => (float[] y) { s = SequenceConstruct(x)  y = Neg(s) }",
   {"must be a tensor", "a sequence of 1"}},
  {"OperatorNewerThanItsOpset", "(float[2] x) => (float[] y) { y = Gelu(x) }",
   {"in opset 17 (supported from opset 20)"}},

  {"InputWithoutAShape", "(float[] x) => (float[] y) { y = Relu(x) }", {"--shape x="}},
  {"UnknownDimension", kOpenModel, {R"(--dim names "hight")", R"("height", "batch")"},
   {.dimensions = {{"hight", 1}}}},
  {"UnknownInput", kOpenModel, {R"(--shape names "x")", R"("boxes", "image")"},
   {.shapes = {{"x", {1}}}}},
  {"UnknownOutput", kOpenModel, {R"(--outputs names "z")", R"("y")"}, {.outputs = {"z"}}},
  {"ShapeAgainstTheModel", kOpenModel, {"[1, 4, 8]", "Nx3xN"}, {.shapes = {{"image", {1, 4, 8}}}}},
  {"ShapeAgainstADimension", kOpenModel, {R"(--dim sets "batch" to 2)"},
   {.dimensions = {{"batch", 2}}, .shapes = {{"image", {1, 3, 8}}}}},
  {"HugeInput", kOpenModel, {R"(input "image")", "too large"},
   {.dimensions = {{"batch", INT64_MAX}, {"height", 2}}}},
  {"ComplexInput", "(complex64[2] x) => (complex64[] y) { y = Identity(x) }",
   {R"(input "x")", "complex64", "float32"}},

  {"Cycle", "(float[2] x) => (float[] a) { a = Add(x, b)  b = Relu(a) }",
   {R"("a", "b" form a cycle)"}},
  {"UndefinedValue", "(float[2] x) => (float[] y) { y = Add(x, z) }",
   {R"(node "y" reads "z")", "never defines"}},
  {"UndefinedOutput", "(float[2] x) => (float[] z) { y = Relu(x) }", {R"(an output is "z")"}},
  {"ValueDefinedTwice", "(float[2] x) => (float[] y) { y = Relu(x)  y = Neg(x) }", {"twice"}},
  {"NoOutputs", "(float[2] x) => () { y = Relu(x) }", {"no outputs", "--outputs"}},
  {"ShortInitializer", "() => (float[] w) <float[1000000,1000000] w = {1}> {}",
   {R"(initializer "w")", "but 4 are stored"}},
  {"StringInitializer", R"(() => (string[] w) <string[1] w = {"a"}> {})",
   {R"(initializer "w")", "string is not supported"}},

  {"UnreadAttribute", "(float[2] x) => (float[] y) { y = Relu<slope = 2>(x) }",
   {R"(node "y" (Relu))", R"(attribute "slope" is not supported)"}},
  {"AttributeOfAnOlderOpset", "(float[2] x) => (float[] y) { y = Clip<max = 6.0>(x) }",
   {R"("max" is not supported in opset 17)"}},
  {"AttributeOfAnotherKind", "(float[2] x) => (float[] y) { y = Elu<alpha = 2>(x) }",
   {"must be a float, but is an integer"}},
  {"MissingAttribute", "(float[2] x) => (float[] y) { y = Concat(x, x) }", {R"("axis" is missing)"}},
  {"UnreadInput", "(float[2] x) => (float[] y) { y = Relu(x, x) }", {R"(input 1 ("x") is not)"}},
  {"MissingInput", "(float[2] x) => (float[] y) { y = Add(x) }", {"input 1 is missing"}},
  {"UnsupportedOutput", "(float[2] x) => (float[] more) { y, more = Relu(x) }",
   {R"(output 1 ("more") is not supported)"}},
  {"MixedTypes", "(float[2] a, int64[2] b) => (float[] y) { y = Add(a, b) }",
   {"must hold float32", "but holds int64"}},
  {"WrongType", "(int64[2] x) => (float[] y) { y = Sqrt(x) }", {"must hold floating-point"}},
  {"NoBroadcast", "(float[2] a, float[3] b) => (float[] y) { y = Add(a, b) }",
   {"cannot be broadcast", R"(input 1: "b" float32[3])", "--dim"}},
  {"TooManyAxes",
   "(float[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1] x, int64[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1] i)"
   "=> (float[] y) { y = Gather(x, i) }", {"33 axes"}},

  {"AxesFromData", "(float[4] x, int64[2] s) => (float[] y) { t = Abs(s)  y = Unsqueeze(x, t) }",
   {"known at compile time", R"(the model's input "s")"}},
  {"ShapeThatCostsTooMuch",
   R"((float[1] x) => (float[] y) <int64[1] n = {100000000000}> {
        zeros = ConstantOfShape<value = int64[1] {0}>(n)  y = Reshape(x, zeros) })",
   {"too much work"}},
  {"ReshapeToAnotherSize", "(float[6] x) => (float[] y) <int64[2] s = {4, -1}> { y = Reshape(x, s) }",
   {"6 elements", "[4, -1]"}},
  {"AxisOutOfRange", "(float[2] x) => (float[] y) { y = Softmax<axis = 1>(x) }", {"no axis 1"}},
  {"RepeatedAxis", "(float[2,2] x) => (float[] y) { y = Transpose<perm = [0, 0]>(x) }", {"twice"}},
  {"ZeroStep",
   "(float[2] x) => (float[] y) <int64[1] z = {0}> { y = Slice(x, z, z, z, z) }", {"step"}},
  {"OverflowingTile",
   "(float[4] x) => (float[] y) <int64[1] n = {4611686018427387904}> { y = Tile(x, n) }",
   {"does not fit 64 bits"}},
  {"ConstantIndexOutOfRange", "(float[2] x) => (float[] y) <int64 i = {2}> { y = Gather(x, i) }",
   {"value 2 is out of range", "from -2 to 1"}},
  {"ConvChannels", "(float[1,1,4] x, float[2,3,1] w) => (float[] y) { y = Conv(x, w) }",
   {"3 channels, but it has 1"}},
  {"WindowLargerThanTheImage", "(float[1,1,2] x, float[1,1,3] w) => (float[] y) { y = Conv(x, w) }",
   {"spans 3", "only 2"}},
  {"ZeroStride",
   "(float[1,1,2] x) => (float[] y) { y = MaxPool<kernel_shape = [1], strides = [0]>(x) }",
   {"strides must lie between 1"}},
  {"MatMulDepths", "(float[2,3] a) => (float[] y) { y = MatMul(a, a) }", {"3 columns", "2 rows"}},
  {"StrideBeyond32BitCoordinates",
   "(float[1,1,2] x) => (float[] y) { y = MaxPool<kernel_shape = [1], strides = [1073741824]>(x) }",
   {"strides must lie between 1 and 1048576"}},
  {"PadBeyond32BitCoordinates",
   "(float[2] x) => (float[] y) <int64[2] p = {4294967296, -4294967296}> { y = Pad(x, p) }",
   {"a pad may add or remove 268435456"}},
  {"UnknownResizeMode", R"((float[2] x) => (float[] y) <float[1] s = {2}> {
                       y = Resize<mode = "area">(x, , s) })", {"area", R"("nearest", "linear")"}},
  {"EinsumOfAnotherRank", R"((float[2] x) => (float[] y) { y = Einsum<equation = "ij->i">(x) })",
   {R"("ij" does not fit the shape [2])"}},
  {"OutputOfANarrowType", "(float[2] x) => (bfloat16[] y) { a = Cast<to = 16>(x)  y = Relu(a) }",
   {R"(the output "y" holds bfloat16)", "a Cast to a wider type"}},
  {"InputOfANarrowType", "(bfloat16[2] x) => (float[] y) { y = Cast<to = 1>(x) }", {"bfloat16"}},
};
// clang-format on

TEST(Opsets, PastTheNewestKnownOneAreRefused) {
  const ScratchFolder folder;
  const std::string graph = "(float[2] x) => (float[] y) { y = Relu(x) }";
  EXPECT_NO_THROW(import_text(29, graph));
  expect_refusal(folder.write("new.onnx", model_file(30, graph)),
                 {"opset 30", "up to opset 29", "update onnxc"});
  expect_refusal(folder.write("function.onnx", model_file(17, R"(
      (float[2] x) => (float[] y) { y = local.F(x) }
      <domain: "local", opset_import: ["com.microsoft" : 2]> F (x) => (y) {
        y = com.microsoft.QuickGelu(x) })")),
                 {R"(opset 2 of the domain "com.microsoft")", "up to opset 1"});
}

class BadModels : public ::testing::TestWithParam<BadModel> {};

TEST_P(BadModels, AreRefused) {
  const BadModel& model = GetParam();
  const ScratchFolder folder;
  expect_refusal(folder.write("model.onnx", model_file(17, model.graph)), model.phrases,
                 model.options);
}

INSTANTIATE_TEST_SUITE_P(Examples, BadModels, ::testing::ValuesIn(kBadModels));

TEST(NotAModel, SaysWhatTheFileLooksLike) {
  const ScratchFolder folder;
  const std::map<std::string, std::string> phrase_for_contents = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
      {"\n<!DOCTYPE html><html></html>", "HTML"},
      {"PK\x03\x04 archive/data.pkl", "PyTorch checkpoint"},
      {"\x80\x02 pickled", "torch.onnx.export"},
      {"ir_version: 8\n", "text"},
      {std::string(257, '\0') + "ustar", "compiled model"},
      {"\xff\x01\x02", "not an ONNX model"},
  };
  for (const auto& [contents, phrase] : phrase_for_contents)
    expect_refusal(folder.write("model.onnx", contents), {phrase});
  expect_refusal(folder.path(), {"folder"});
  expect_refusal(folder.path() / "absent.onnx", {"No such file"});
}

TEST(NotAModel, ADownloadCutOffAnywhere) {
  const ScratchFolder folder;
  const std::string whole = model_file(17, "(float[2] x) => (float[] y) { y = Relu(x) }");
  for (size_t length = 1; length < whole.size(); ++length)
    expect_refusal(folder.write("model.onnx", whole.substr(0, length)), {"cut short"});
}

TEST(ExternalData, StaysInsideTheModelsFolder) {
  const ScratchFolder folder;
  const fs::path neighbour = folder.write("model-2/weights", "12345678");
  fs::create_directory(folder.path() / "model");
  fs::create_symlink(neighbour, folder.path() / "model/link");
  fs::create_directory_symlink(neighbour.parent_path(), folder.path() / "model/linked");
  for (const std::string& location : Phrases{"../model-2/weights", "a/../../model-2/weights",
                                             neighbour, "link", "linked/weights"})
    expect_refusal(
        folder.write("model/model.onnx", external_data_model_file({{"location", location}})),
        {R"(initializer "w")", "outside the model's folder"});
}

TEST(ExternalData, MustBeWhole) {
  const ScratchFolder folder;
  folder.write("weights", "12345678");
  const auto model = [&](const std::map<std::string, std::string>& entries) {
    return folder.write("model.onnx", external_data_model_file(entries));
  };
  expect_refusal(model({}), {"not a file's name"});
  expect_refusal(model({{"location", "absent"}}), {R"("absent" cannot be opened)", "beside"});
  expect_refusal(model({{"location", "."}}), {"not a regular file"});
  expect_refusal(model({{"location", "weights"}, {"offset", "1"}}), {"past the end"});
  expect_refusal(model({{"location", "weights"}, {"offset", "18446744073709551615"}}),
                 {"past the end"});
  expect_refusal(model({{"location", "weights"}, {"offset", "-1"}}), {"not a number"});
  expect_refusal(model({{"location", "weights"}, {"length", "4"}}), {"takes 8 bytes"});
}

}  // namespace
}  // namespace onnxc::test

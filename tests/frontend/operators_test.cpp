// What ONNX's own cases leave out: old and new opsets, corners, and the forms that passes rely on.

#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "examples.h"
#include "frontend/operators.h"

namespace onnxc::test {
namespace {

using ::testing::ElementsAre;
using ::testing::NanSensitiveDoubleNear;
using ::testing::Pointwise;

// clang-format off
const std::vector<Example> kExamples = {
  {"ConvWithBiasAndUnevenPads", 9,
   R"((float[1,1,4] x) => (float[] y) <float[1,1,2] w = {1, 10}, float[1] b = {100}> {
        y = Conv<pads = [1, 0], strides = [2]>(x, w, b) })",
   {1, 1, 2}, {110, 132}},
  {"AttentionGivesZerosForAQueryThatSeesNoKey", 23,
   R"((float[1,1,2,1] x) => (float[] y) <bool[2,2] mask = {0, 0, 0, 1}> {
        y = Attention(x, x, x, mask) })",
   {1, 1, 2, 1}, {0, 2}},
  {"ExportedAtan2IsZeroAtTheOrigin", 17,
   R"((float[4] y, float[4] x) => (float[] z) <float zero = {0}, float pi = {3.14159265}> {
        slope = Div(y, x)  a = Atan(slope)  up = Add(a, pi)  down = Sub(a, pi)
        is_above = Greater(y, zero)  left = Where(is_above, up, down)
        is_left = Less(x, zero)  angle = Where(is_left, left, a)  z = Div(angle, pi) })",
   {4}, {0, 0.5, 0.75, NAN}, {{0, 1, 1, NAN}, {0, 0, -1, 0}}},
  {"ConvSameLowerPadsTheStart", 11,
   R"((float[1,1,3] x) => (float[] y) <float[1,1,2] w = {1, 10}> {
        y = Conv<auto_pad = "SAME_LOWER">(x, w) })",
   {1, 1, 3}, {10, 21, 32}},
  {"ConvTransposeWithGroupsAndPadsPastTheWindow", 11,
   R"((float[1,2,3] x) => (float[] y) <float[2,1,2] w = {1, 10, 2, 20}> {
        y = ConvTranspose<group = 2, strides = [2], pads = [2, 1]>(x, w) })",
   {1, 2, 3}, {2, 20, 3, 10, 100, 12}},
  {"CeilModeAddsNoWindowThatStartsInThePadding", 12,
   R"((float[1,1,3] x) => (float[] y) {
        y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) })",
   {1, 1, 2}, {1, 3}},
  {"AveragePoolCountsPaddingButNotTheOverhang", 11,
   R"((float[1,1,4] x) => (float[] y) {
        y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1,
                        count_include_pad = 1>(x) })",
   {1, 1, 3}, {1, 3, 2}},
  {"DilatedAveragePoolCountsTheTapsInside", 19,
   R"((float[1,1,5] x) => (float[] y) {
        y = AveragePool<kernel_shape = [3], dilations = [2], pads = [3, 1]>(x) })",
   {1, 1, 5}, {2, 2, 3, 3, 3}},
  {"GemmWithZeroBetaIgnoresItsBias", 9,
   R"((float[1,2] a, float[1,2] b, float[1] c) => (float[] y) {
        y = Gemm<transB = 1, beta = 0.0>(a, b, c) })",
   {1, 1}, {11}, {{1, 2}, {3, 4}, {NAN}}},
  {"MatMulOfVectorsIsAScalar", 13,
   "(float[3] a, float[3] b) => (float[] y) { y = MatMul(a, b) }", {}, {14}},
  {"MatMulOverNothingIsZero", 13,
   "(float[2,0] a, float[0,1] b) => (float[] y) { y = MatMul(a, b) }", {2, 1}, {0, 0}},
  {"SoftmaxBeforeOpset13SpansTheTrailingAxes", 11,
   "(float[1,2,2] x) => (float[] y) { y = Softmax(x) }",
   {1, 2, 2}, {0.25, 0.25, 0.25, 0.25}, {{1e4, 1e4, 1e4, 1e4}}},
  {"GroupNormalizationScalesGroupsInOpset18", 18,
   R"((float[1,4] x) => (float[] y) <float[2] s = {1, 2}, float[2] b = {0, 10}> {
        y = GroupNormalization<num_groups = 2, epsilon = 0.0>(x, s, b) })",
   {1, 4}, {-1, 1, 8, 12}},
  {"GroupNormalizationScalesChannelsInOpset21", 21,
   R"((float[1,4] x, float[4] s, float[4] b) => (float[] y) {
        y = GroupNormalization<num_groups = 2, epsilon = 0.0>(x, s, b) })",
   {1, 4}, {0, 4, 0, 8}},
  {"RmsNormalization", 23,
   "(float[2] x, float[2] s) => (float[] y) { y = RMSNormalization<epsilon = 0.0>(x, s) }",
   {2}, {0.2, 2.8}, {{1, 7}}},
  {"LpNormalizationLeavesZeros", 11,
   "(float[2,2] x) => (float[] y) { y = LpNormalization(x) }",
   {2, 2}, {0.6, -0.8, 0, 0}, {{3, -4, 0, 0}}},
  {"Gelu", 20, "(float[2] x) => (float[] y) { y = Gelu(x) }", {2}, {0.8413447, 1.9544997}},
  {"GeluByTanh", 20, R"((float[2] x) => (float[] y) { y = Gelu<approximate = "tanh">(x) })",
   {2}, {0.8411920, 1.9545977}},
  {"MishOfLargeArguments", 18, "(float[3] x) => (float[] y) { y = Mish(x) }",
   {3}, {0, 0.8650984, 200}, {{-200, 1, 200}}},
  {"Swish", 24, "(float[1] x) => (float[] y) { y = Swish<alpha = 2.0>(x) }", {1}, {0.8807971}},
  {"ClipWithAttributes", 9, "(float[3] x) => (float[] y) { y = Clip<max = 2.0>(x) }",
   {3}, {1, 2, 2}},
  {"ClipWithOnlyAnUpperBound", 13,
   "(float[3] x) => (float[] y) <float high = {2}> { y = Clip(x, , high) }", {3}, {1, 2, 2}},
  {"BitwiseOperators", 18,
   R"((int32[1] a, int32[1] b) => (int32[] y) {
        both = BitwiseAnd(a, b)  either = BitwiseOr(a, b)  one = BitwiseXor(both, either)
        y = BitwiseNot(one) })",
   {1}, {-7}, {{12}, {10}}},
  {"BitShiftByTheWidthGivesZero", 11,
   R"((uint8[2] x, uint8[2] n) => (uint8[] y) { y = BitShift<direction = "LEFT">(x, n) })",
   {2}, {128, 0}, {{1, 1}, {7, 8}}},
  {"IntegerPower", 15,
   "(int64[2] x) => (int64[] y) <int64 n = {5}> { y = Pow(x, n) }", {2}, {1, 32}},
  {"NegativePowerKeepsTheExponentsRank", 15,
   "(float[2] x) => (float[] y) <float[1,1] n = {-2}> { y = Pow(x, n) }", {1, 2}, {1, 0.25}},
  {"ReduceMeanTakesAxesAsAnInputInOpset18", 18,
   R"((float[2,2] x) => (float[] y) <int64[1] axes = {-1}> {
        y = ReduceMean<keepdims = 0>(x, axes) })",
   {2}, {1.5, 3.5}},
  {"ReduceProdOfNothingIsOne", 13,
   "(float[2,0] x) => (float[] y) { y = ReduceProd<axes = [1]>(x) }", {2, 1}, {1, 1}},
  {"ReduceLogSumExpDoesNotOverflow", 13,
   "(float[2] x) => (float[] y) { y = ReduceLogSumExp(x) }", {1}, {1000}, {{1000, -INFINITY}}},
  {"ArgMaxFindsNan", 13, "(float[3] x) => (int64[] y) { y = ArgMax(x) }", {1}, {1}, {{9, NAN, 1}}},
  {"SliceWithAttributes", 9,
   "(float[4] x) => (float[] y) { y = Slice<starts = [-3], ends = [99]>(x) }", {3}, {2, 3, 4}},
  {"SliceBackwardsWithExtremeBounds", 13,
   R"((float[5] x) => (float[] y)
      <int64[1] start = {9223372036854775807}, int64[1] end = {-9223372036854775807},
       int64[1] step = {-2}> { y = Slice(x, start, end, , step) })",
   {3}, {5, 3, 1}},
  {"SplitLeavesTheLastPartShorter", 18,
   "(float[5] x) => (float[] a, float[] b) { a, b = Split<num_outputs = 2>(x) }", {2}, {4, 5}},
  {"PadReflectsMoreThanOnce", 9,
   R"((float[3] x) => (float[] y) { y = Pad<mode = "reflect", pads = [4, 1]>(x) })",
   {8}, {1, 2, 3, 2, 1, 2, 3, 2}},
  {"PadWrapsWhatIsLeftOfChosenAxes", 19,
   R"((float[1,4] x) => (float[] y) <int64[2] pads = {4, -1}, int64[1] axes = {-1}> {
        y = Pad<mode = "wrap">(x, pads, , axes) })",
   {1, 7}, {3, 1, 2, 3, 1, 2, 3}},
  {"ConcatSkipsEmptyParts", 13,
   "(float[0] a, float[2] b) => (float[] y) { y = Concat<axis = 0>(a, b, a, b) }",
   {4}, {1, 2, 1, 2}},
  {"ConcatSkipsAnEmptyListOfAnotherRank", 13,
   "(float[0] a, float[1,2] b) => (float[] y) { y = Concat<axis = 1>(a, b) }", {1, 2}, {1, 2}},
  {"GatherCountsNegativeIndicesFromTheEndAtRunTime", 13,
   "(float[3] x, int64[4] i) => (float[] y) { y = Gather(x, i) }",
   {4}, {3, 3, 1, 1}, {{1, 2, 3}, {-1, 2, -3, 0}}},
  {"UpsampleWithAnAttribute", 7,
   "(float[2] x) => (float[] y) { y = Upsample<scales = [2.0]>(x) }", {4}, {1, 1, 2, 2}},
  {"UpsampleInOpset6", 6,
   R"((float[1,1,1,2] x) => (float[] y) {
        y = Upsample<mode = "bilinear", height_scale = 1.0, width_scale = 2.0>(x) })",
   {1, 1, 1, 4}, {1, 1.5, 2, 2}},
  {"ResizeChosenAxes", 18,
   R"((float[1,2] x) => (float[] y) <int64[1] sizes = {4}> {
        y = Resize<mode = "linear", axes = [1]>(x, , , sizes) })",
   {1, 4}, {1, 1.25, 1.75, 2}},
  {"ConstantFromAList", 13, "() => (int64[] y) { y = Constant<value_ints = [4, 5]>() }",
   {2}, {4, 5}},
};
// clang-format on

TEST_P(Operators, Compute) {
  const Example& example = GetParam();
  const Tensor result = run(import_text(example.opset, example.graph), example.inputs).back();
  EXPECT_EQ(result.shape(), example.shape);
  EXPECT_THAT(numbers_of(result), Pointwise(NanSensitiveDoubleNear(1e-6), example.expected));
}

INSTANTIATE_TEST_SUITE_P(Examples, Operators, ::testing::ValuesIn(kExamples));

std::vector<std::string> labels_of(const Graph& graph) {
  std::vector<std::string> labels;
  labels.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) labels.push_back(node.origin.label);
  return labels;
}

TEST(Lowering, ConvIsFollowedByItsBias) {
  const Graph graph = import_text(17, R"(
      (float[1,2,4,4] x, float[2,2,1,1] w) => (float[] y) <float[2] b = {1, 2}> {
        sums = Conv(x, w, b)  kept = Dropout(sums)  same = Identity(kept)  y = LeakyRelu(same) })");
  ASSERT_THAT(labels_of(graph), ElementsAre("conv2d", "", "leaky_relu"));
  EXPECT_TRUE(graph.nodes[0].is<Conv>());
  EXPECT_EQ(graph.shape(graph.nodes[1].inputs[1]), (Shape{2, 1, 1}));
  EXPECT_THAT(graph.nodes[1].origin.onnx_nodes, ElementsAre("sums"));
}

TEST(Lowering, BatchNormalizationIsThreeOperationsOnChannels) {
  const Graph graph = import_text(17, R"(
      (float[1,2,4,4] x) => (float[] y) <float[2] p = {1, 2}> {
        y = BatchNormalization(x, p, p, p, p) })");
  ASSERT_THAT(labels_of(graph), ElementsAre("batch_norm", "batch_norm", "batch_norm"));
  for (int i = 0; const Op op : {Op::Sub, Op::Mul, Op::Add}) {
    const Node& node = graph.nodes[i++];
    EXPECT_TRUE(node.body()->is(op));
    EXPECT_EQ(graph.shape(node.inputs[1]), (Shape{2, 1, 1}));
  }
}

TEST(Lowering, GemmMultipliesByNoFactorOfOne) {
  const Graph graph = import_text(
      17,
      "(float[1,3] a, float[2,3] b, float[2] c) => (float[] y) { y = Gemm<transB = 1>(a, b, c) }");
  EXPECT_THAT(labels_of(graph), ElementsAre("", "matmul", ""));
}

TEST(Lowering, AveragePoolDividesByALiteralWhereTheCountIsConstant) {
  for (const std::string attributes :
       {"strides = [2, 2]", "pads = [1, 1, 1, 1], count_include_pad = 1"}) {
    const Graph graph = import_text(17, "(float[1,2,8,8] x) => (float[] y) { y = AveragePool<" +
                                            attributes + ", kernel_shape = [3, 3]>(x) }");
    ASSERT_THAT(labels_of(graph), ElementsAre("avg_pool2d", ""));
    EXPECT_EQ(graph.nodes[1].body()->operand(1), literal(ElementType::Float32, 9));
  }
}

TEST(Lowering, AReductionHasTheOutputsShape) {
  const Graph graph = import_text(
      17, "(float[1,2,4,4] x) => (float[] y) { y = ReduceMean<axes = [2, 3], keepdims = 0>(x) }");
  ASSERT_THAT(labels_of(graph), ElementsAre("reduce_mean", "reduce_mean"));
  EXPECT_EQ(graph.shape(graph.nodes[0].output()), (Shape{1, 2}));
}

TEST(Lowering, AClipBoundBehindACastIsALiteral) {
  const Graph graph = import_text(17, R"((float[4] x) => (float[] y) <int64 six = {6}> {
      high = Cast<to = 1>(six)  y = Clip(x, , high) })");
  ASSERT_THAT(labels_of(graph), ElementsAre("clip"));
  EXPECT_EQ(graph.nodes[0].body()->operand(1), literal(ElementType::Float32, 6));
}

TEST(Lowering, ASmallPowerIsMultiplications) {
  const Graph graph =
      import_text(17, "(double[4] x) => (double[] y) <double n = {3}> { y = Pow(x, n) }");
  for (const Expr& expr : post_order(*graph.nodes.at(0).body())) EXPECT_FALSE(expr.is(Op::Pow));
}

std::string operator_tables() {
  std::string text;
  for (const OperatorFamily& family : operator_families()) {
    text += fmt::format("\n### {}\n\n| Operator | From opset | Limits |\n|---|---|---|\n",
                        family.title);
    for (const Operator& op : family.operators)
      text += fmt::format("| {} | {} | {} |\n", op.name, op.since, op.limits);
  }
  return text;
}

TEST(Manual, ListsTheOperatorTable) {
  constexpr std::string_view kMarker = "<!-- Generated from the tables in frontend/ops. -->\n";
  std::stringstream manual;
  manual << std::ifstream(OPERATORS_MANUAL).rdbuf();
  const size_t marker = manual.str().find(kMarker);
  ASSERT_NE(marker, std::string::npos);
  const std::string current = manual.str().substr(0, marker + kMarker.size()) + operator_tables();
  if (std::getenv("ONNXC_UPDATE_DOCS") != nullptr) std::ofstream(OPERATORS_MANUAL) << current;
  EXPECT_EQ(manual.str(), current) << "Run this test with ONNXC_UPDATE_DOCS=1 to rewrite the page.";
}

}  // namespace
}  // namespace onnxc::test

// The operators that are made of many primitives: what ONNX's own cases leave out, and seeded
// comparisons with their definitions.

#include <cmath>
#include <random>

#include "examples.h"

namespace onnxc::test {
namespace {

// clang-format off
const std::vector<Example> kFamilyExamples = {
  {"EinsumOfThreeWithADiagonalAndABroadcast", 12,
   R"((float[2,2] a, float[1,2] b, float[2] c) => (float[] y) {
        y = Einsum<equation = "ii, ij, j -> j">(a, b, c) })",
   {2}, {5, 20}},
  {"EinsumSortsAnImplicitOutput", 12,
   R"((float[1,2,3] x) => (float[] y) { y = Einsum<equation = "...ba">(x) })",
   {1, 3, 2}, {1, 4, 2, 5, 3, 6}},
  {"EinsumOverNothingIsZero", 12,
   R"((float[2,0] a, float[0] b) => (float[] y) { y = Einsum<equation = "ij,j">(a, b) })", {2}, {0, 0}},
  {"DetPivotsAndFindsSingularMatrices", 11, "(float[2,3,3] x) => (float[] y) { y = Det(x) }",
   {2}, {-6, 0}, {{0, 1, 0, 2, 0, 0, 0, 5, 3,  0, 1, 2, 0, 3, 4, 0, 5, 6}}},
  {"CausalAttentionSharesHeadsAndSeesItsCache", 23,
   R"((float[1,2,2] q, float[1,2,1] k, float[1,2,1] v, float[1,1,1,1] pk, float[1,1,1,1] pv) => (float[] y) {
        y = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(q, k, v, , pk, pv) })",
   {1, 2, 2}, {7, 2, 6, 3}, {{0, 100, 0, 100}, {1, 1}, {2, 4}, {0}, {12}}},
  {"AttentionHidesKeysPastItsMaskAndItsLength", 24,
   R"((float[2,1,1,1] q, float[2,1,4,1] k, float[2,1,4,1] v, bool[1,3] m, int64[2] n) => (float[] y) {
        y = Attention(q, k, v, m, , , n) })",
   {2, 1, 1, 1}, {2, 5}, {{0, 0}, Numbers(8, 1), {1, 2, 3, 4, 5, 6, 7, 8}, {1, 0, 1}, {4, 2}}},
  {"RotaryEmbeddingTurnsHalves", 23,
   R"((float[1,1,1,4] x, float[2,2] c, float[2,2] s, int64[1,1] p) => (float[] y) {
        y = RotaryEmbedding(x, c, s, p) })",
   {1, 1, 1, 4}, {-3, -2, 1, -4}, {{1, 2, 3, 4}, {1, 1, 0, -1}, {0, 0, 1, 0}, {1}}},
  {"RotaryEmbeddingTurnsSomeNeighbours", 23,
   R"((float[1,1,4] x, float[1,1,1] c, float[1,1,1] s) => (float[] y) {
        y = RotaryEmbedding<interleaved = 1, rotary_embedding_dim = 2, num_heads = 1>(x, c, s) })",
   {1, 1, 4}, {-2, 1, 3, 4}, {{1, 2, 3, 4}, {0}, {1}}},
  {"ResizeAntialiases", 18,
   R"((float[4] x) => (float[] y) <int64[1] n = {2}> {
        y = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(x, , , n) })",
   {2}, {5, 16}, {{0, 7, 14, 21}}},
  {"ResizeKeepsTheAspectRatio", 18,
   R"((float[2,4] x) => (float[] y) <int64[2] n = {9, 2}> {
        y = Resize<keep_aspect_ratio_policy = "not_larger">(x, , , n) })",
   {1, 2}, {1, 3}},
  {"ResizeRoundsIntegers", 13,
   R"((uint8[2] x) => (uint8[] y) <int64[1] n = {4}> { y = Resize<mode = "linear">(x, , , n) })",
   {4}, {0, 64, 191, 255}, {{0, 255}}},
  {"ResizeCropsARunTimeRegion", 13,
   R"((float[3] x, float[2] roi) => (float[] y) <int64[1] n = {3}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize",
                   extrapolation_value = 9.0>(x, roi, , n) })",
   {3}, {1.5, 2.5, 9}, {{1, 2, 3}, {0.25, 1.25}}},
  {"GridSampleReflectsFarPointsInOneDimension", 20,
   R"((float[1,1,3] x, float[1,3,1] g) => (float[] y) {
        y = GridSample<padding_mode = "reflection", align_corners = 1>(x, g) })",
   {1, 1, 3}, {1.5, 2.5, 2}, {{1, 2, 3}, {-1.5, 5.5, -8}}},
  {"GridSampleReadsZeroAtAbsurdPoints", 20,
   "(float[1,1,3] x, float[1,2,1] g) => (float[] y) { y = GridSample(x, g) }",
   {1, 1, 2}, {0, 0}, {{1, 2, 3}, {-1e30, 1e30}}},
  {"AffineGridListsColumnsFirst", 20,
   "(float[1,2,3] t) => (float[] y) <int64[4] n = {1, 1, 1, 2}> { y = AffineGrid(t, n) }",
   {1, 1, 2, 2}, {2.5, 4, 3.5, 8}},
  {"RoiAlignAdaptsToARegionLargerThanTheImage", 16,
   "(float[1,1,1,2] x, float[1,4] r, int64[1] i) => (float[] y) { y = RoiAlign(x, r, i) }",
   {1, 1, 1, 1}, {0.06}, {{1, 2}, {-50, 0, 50, 1}, {0}}},
  {"MaxRoiPoolGivesZeroForAnEmptyBin", 13,
   "(float[1,1,2,2] x, float[1,5] r) => (float[] y) { y = MaxRoiPool<pooled_shape = [1, 2]>(x, r) }",
   {1, 1, 1, 2}, {4, 0}, {{1, 2, 3, 4}, {0, 0, 0, 3, 1}}},
  {"DeformConvShiftsAndMasksItsTaps", 19,
   R"((float[1,1,3] x, float[1,1,2] w, float[1,2,2] o, float[1] b, float[1,2,2] m) => (float[] y) {
        y = DeformConv(x, w, o, b, m) })",
   {1, 1, 2}, {121.5, 131}, {{1, 2, 3}, {1, 10}, {0.5, -1, 0, 0.5}, {100}, {1, 1, 1, 2}}},
  {"Col2ImAddsOverlappingWindows", 18,
   R"((float[1,3,2] x) => (float[] y) <int64[1] image = {4}, int64[1] block = {3}> {
        y = Col2Im<strides = [2], pads = [1, 0]>(x, image, block) })",
   {1, 1, 4}, {3, 7, 4, 6}},
  {"MaxPoolIndicesSkipThePaddingAndCountChannels", 12,
   "(float[1,2,2] x) => (float[] y, int64[] i) { y, i = MaxPool<kernel_shape = [2], pads = [1, 0]>(x) }",
   {1, 2, 2}, {0, 0, 2, 3}, {{0, 0, -2, -1}}},
  {"LpPool", 18, "(float[1,1,3] x) => (float[] y) { y = LpPool<kernel_shape = [2], p = 1>(x) }",
   {1, 1, 2}, {3, 5}, {{1, -2, 3}}},
  {"GlobalLpPool", 13, "(float[1,1,2] x) => (float[] y) { y = GlobalLpPool(x) }", {1, 1, 1}, {5}, {{3, -4}}},
  {"BatchNormalizationOfEachElement", 7,
   R"((float[1,1,2] x, float[1,2] p) => (float[] y) <float[1,2] one = {1, 1}, float[1,2] m = {0, 5}> {
        y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, p, p, m, one) })",
   {1, 1, 2}, {2, -4}},
  {"HardmaxBeforeOpset13SpansTheTrailingAxes", 11,
   "(float[1,2,2] x) => (float[] y) { y = Hardmax(x) }", {1, 2, 2}, {0, 1, 0, 0}, {{1, 7, 7, 2}}},
  {"IntegerPowersAtRunTime", 15, "(int64[6] x, int64[6] n) => (int64[] y) { y = Pow(x, n) }",
   {6}, {1594323, 0, -1, -1, 0, 1}, {{3, 2, -1, -1, 0, 0}, {13, -1, -3, 65, 64, 0}}},
  {"ReduceL2OfIntegersTruncates", 13, "(int32[3] x) => (int32[] y) { y = ReduceL2(x) }", {1}, {3}},
  {"BitCast", 26, "(float[1] x) => (int32[] y) { y = BitCast<to = 6>(x) }", {1}, {0x3f800000}},
  {"CenterCropPad", 18,
   "(float[1,4] x) => (float[] y) <int64[2] n = {2, 1}> { y = CenterCropPad(x, n) }", {2, 1}, {2, 0}},
  {"NonZeroOfAConstant", 13,
   "() => (int64[] y) <float[2,2] m = {0, 1, 2, 0}> { y = NonZero(m) }", {2, 2}, {0, 1, 1, 0}},
  {"CompressByAConstant", 11,
   "(float[2,2] x) => (float[] y) <bool[3] c = {1, 0, 1}> { y = Compress(x, c) }", {2}, {1, 3}},
  {"InverseOfAOneSidedSpectrum", 20,
   "(float[1,3,2] x) => (float[] y) { y = DFT<inverse = 1, onesided = 1>(x) }",
   {1, 4, 1}, {1, 2, 3, 4}, {{10, 0, -2, 2, -2, 0}}},
  {"QuantizeLinearByBlocksRoundsToEvenAndSaturates", 21,
   R"((float[1,3] x) => (int8[] y) <float[1,2] s = {2, 0.5}> {
        y = QuantizeLinear<block_size = 2, output_dtype = 3>(x, s) })",
   {1, 3}, {2, -4, 127}, {{5, -7, 100}}},
  {"QLinearMatMulSaturates", 10,
   R"((int8[1,1] a, int8[1,2] b) => (int8[] y) <float s = {1}, int8 z = {0}> {
        y = QLinearMatMul(a, s, z, b, s, z, s, z) })",
   {1, 2}, {-128, 100}, {{100}, {-100, 1}}},
  {"ConvIntegerPadsWithTheZeroPoint", 10,
   R"((uint8[1,1,1] x, int8[2,1,2] w) => (int32[] y) <uint8 xz = {10}, int8[2] wz = {0, 1}> {
        y = ConvInteger<pads = [1, 0]>(x, w, xz, wz) })",
   {1, 2, 1}, {4, 6}, {{12}}},
  {"QGemmScalesEachColumn", 13,
   R"((uint8[1,2] a, int8[2,2] b, int32[2] c) => (float[] y)
      <float s = {0.5}, uint8 z = {1}, float[2] t = {1, 2}, int8[2] u = {0, 0}> {
        y = com.microsoft.QGemm<transB = 1>(a, s, z, b, t, u, c) })",
   {1, 2}, {1.5, 6}},
  {"QLinearOperatorsGoThroughReals", 13,
   R"((uint8[1,1,2] x) => (uint8[] y) <float s = {0.5}, uint8 z = {1}, float t = {0.125}> {
        sum = com.microsoft.QLinearAdd(x, s, z, x, s, z, s, z)
        mean = com.microsoft.QLinearGlobalAveragePool(sum, s, z, t, z)
        gate = com.microsoft.QLinearSigmoid(x, s, z, t, z)
        y = com.microsoft.QLinearConcat<axis = 2>(t, z, mean, t, z, gate, t, z) })",
   {1, 1, 3}, {5, 5, 6}},
  {"QuickGelu", 13, "(float[2] x) => (float[] y) { y = com.microsoft.QuickGelu(x) }",
   {2}, {0.8457958, 1.9356586}},
  {"DynamicQuantizeMatMul", 13,
   R"((float[1,2] a, int8[2,1] b) => (float[] y) <float s = {0.5}> {
        y = com.microsoft.DynamicQuantizeMatMul(a, b, s) })",
   {1, 1}, {256}, {{2.4, 255}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Families, Operators, ::testing::ValuesIn(kFamilyExamples));

Numbers random_numbers(std::mt19937& random, int64_t count) {
  Numbers numbers(count);
  for (double& number : numbers) number = static_cast<double>(random() % 17) - 8;
  return numbers;
}

TEST(ConvTranspose, ScattersEachPixelThroughItsTaps) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  for (int round = 0; round < 300; ++round) {
    const int groups = between(1, 2);
    const int filters = between(1, 3);
    const int pixels = between(1, 5);
    const WindowAxis axis{between(1, 5), between(1, 4), between(1, 3), between(0, 6)};
    const int extra = between(0, static_cast<int>(axis.stride) - 1);
    const int64_t extent = axis.input_at<int64_t>(pixels - 1, axis.taps - 1) + 1 + extra;
    if (extent <= 0) continue;
    const std::string text = fmt::format(
        "(float[1,{0},{1}] x, float[{0},{2},{3}] w) => (float[] y) {{ y = ConvTranspose<group = "
        "{0},"
        "strides = [{4}], dilations = [{5}], pads = [{6}, 0], output_padding = [{7}]>(x, w) }}",
        groups, pixels, filters, axis.taps, axis.stride, axis.dilation, axis.padding, extra);
    const Numbers x = random_numbers(random, int64_t{groups} * pixels);
    const Numbers w = random_numbers(random, axis.taps * groups * filters);
    Numbers expected(extent * groups * filters);
    for (int64_t filter = 0; filter < int64_t{groups} * filters; ++filter)
      for (int64_t pixel = 0; pixel < pixels; ++pixel)
        for (int64_t tap = 0; tap < axis.taps; ++tap)
          if (const int64_t place = axis.input_at(pixel, tap); place >= 0)
            expected[filter * extent + place] +=
                x[filter / filters * pixels + pixel] * w[filter * axis.taps + tap];
    ASSERT_EQ(numbers_of(run(import_text(17, text), {x, w})[0]), expected) << text;
  }
}

TEST(ConvTranspose, MultipliesNoZerosBetweenThePixels) {
  const Graph graph = import_text(17, R"((float[1,8,5,5] x, float[8,3,2,2] w) => (float[] y) {
      y = ConvTranspose<strides = [2, 2]>(x, w) })");
  const auto conv = std::ranges::find_if(graph.nodes, &Node::is<Conv>);
  ASSERT_NE(conv, graph.nodes.end());
  EXPECT_EQ(graph.shape(conv->inputs[1]), (Shape{12, 8, 1, 1}));
  EXPECT_EQ(graph.shape(conv->output()), (Shape{1, 12, 5, 5}));
}

TEST(Einsum, IsAMatMulWhereItCanBe) {
  const Graph graph = import_text(17, R"((float[2,3,4,5] q, float[2,3,6,5] k) => (float[] y) {
      y = Einsum<equation = "bhid,bhjd->bhij">(q, k) })");
  EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::is<MatMul>), 1);
  EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::is<Reduce>), 0);
}

TEST(Trigonometry, KeepsItsDigitsAtEveryScale) {
  const std::map<std::string, double (*)(double)> functions = {
      {"Acos", std::acos},   {"Acosh", std::acosh}, {"Asin", std::asin}, {"Asinh", std::asinh},
      {"Atanh", std::atanh}, {"Cosh", std::cosh},   {"Sinh", std::sinh}, {"Tan", std::tan}};
  Numbers x = {NAN};
  for (const float size : {0.0F, 1e-30F, 1e-4F, 0.2F, 0.37F, 0.5F, 0.51F, 0.8F, 0.99999F, 1.0F,
                           1.00001F, 3.0F, 89.0F, 1e5F, 1e30F, INFINITY})
    x.insert(x.end(), {size, -size});
  for (const auto& [name, function] : functions) {
    const std::string text =
        fmt::format("(float[{}] x) => (float[] y) {{ y = {}(x) }}", x.size(), name);
    const Numbers y = numbers_of(run(import_text(17, text), {x})[0]);
    for (size_t i = 0; i < x.size(); ++i) {
      const double expected = static_cast<float>(function(x[i]));
      const double tolerance = std::isfinite(expected) ? 5e-7 * std::abs(expected) : 0;
      EXPECT_THAT(y[i], ::testing::NanSensitiveDoubleNear(expected, tolerance))
          << name << " of " << x[i];
    }
  }
}

}  // namespace
}  // namespace onnxc::test

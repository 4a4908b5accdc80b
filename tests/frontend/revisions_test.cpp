// Where ONNX has corrected an operator, or changed it in a recent opset. The reference evaluator
// shares the importer, so it cannot judge these: the expected values are those that the reference
// implementation of ONNX 1.24 gives.

#include <cmath>

#include "examples.h"

namespace onnxc::test {
namespace {

// clang-format off
const std::vector<Example> kRevisedExamples = {
  {"AttentionCapsScoresBeforeItHidesLaterKeys", 23,
   R"((float[1,1,3,1] q, float[1,1,3,1] k, float[1,1,3,1] v) => (float[] y) {
        y = Attention<is_causal = 1, softcap = 0.5>(q, k, v) })",
   {1, 1, 3, 1}, {1, 1.2725589, 2.3923223},
   {{1, 2, 3}, {0.5, -1, 0.25}, {1, 2, 4}}},
  {"AttentionCapsScoresBeforeItAddsTheMask", 23,
   R"((float[1,1,1,1] q, float[1,1,2,1] k, float[1,1,2,1] v, float[1,2] m) => (float[] y, float[] s) {
        y, a, b, s = Attention<softcap = 0.5, qk_matmul_output_mode = 2>(q, k, v, m) })",
   {1, 1, 1, 2}, {0.48201379, -2.5003352},
   {{1}, {1, 2}, {1, 2}, {0, -3}}},
  {"AttentionShowsCappedScoresWithoutTheMask", 23,
   R"((float[1,1,1,1] q, float[1,1,2,1] k, float[1,1,2,1] v, float[1,2] m) => (float[] y, float[] s) {
        y, a, b, s = Attention<softcap = 0.5, qk_matmul_output_mode = 1>(q, k, v, m) })",
   {1, 1, 1, 2}, {0.48201379, 0.49966466},
   {{1}, {1, 2}, {1, 2}, {0, -3}}},
  {"CausalQueriesEndWhereTheCachesPaddingStarts", 24,
   R"((float[1,1,2,1] q, float[1,1,4,1] k, float[1,1,4,1] v, int64[1] n) => (float[] y) {
        y = Attention<is_causal = 1>(q, k, v, , , , n) })",
   {1, 1, 2, 1}, {1.1824255, 2.1286356},
   {{1, 2}, {0.5, -1, 0.25, 1}, {1, 2, 4, 8}, {3}}},
  {"CausalQueriesBeforeTheFirstKeyGiveZeros", 24,
   R"((float[1,1,2,1] q, float[1,1,4,1] k, float[1,1,4,1] v, int64[1] n) => (float[] y) {
        y = Attention<is_causal = 1>(q, k, v, , , , n) })",
   {1, 1, 2, 1}, {0, 1},
   {{1, 2}, {0.5, -1, 0.25, 1}, {1, 2, 4, 8}, {1}}},
  {"AttentionWindowsReachBothWays", 25,
   R"((float[1,1,4,1] q, float[1,1,4,1] k, float[1,1,4,1] v) => (float[] y) {
        y = Attention<left_window_size = 1, right_window_size = 1>(q, k, v) })",
   {1, 1, 4, 1}, {1.1824255, 2.1286356, 2.9741049, 6.3706665},
   {{1, 2, -1, 0.5}, {0.5, -1, 0.25, 1}, {1, 2, 4, 8}}},
  {"ACausalWindowFollowsTheCachesLength", 25,
   R"((float[1,1,2,1] q, float[1,1,4,1] k, float[1,1,4,1] v, int64[1] n) => (float[] y) {
        y = Attention<is_causal = 1, left_window_size = 1>(q, k, v, , , , n) })",
   {1, 1, 2, 1}, {3.5545998, 7.270298},
   {{1, 2}, {0.5, -1, 0.25, 1}, {1, 2, 4, 8}, {4}}},
  {"AWindowPastTheLastKeyGivesZeros", 25,
   R"((float[1,1,3,1] q, float[1,1,1,1] k, float[1,1,1,1] v) => (float[] y) {
        y = Attention<left_window_size = 1>(q, k, v) })",
   {1, 1, 3, 1}, {4, 4, 0},
   {{1, 2, 3}, {1}, {4}}},
  {"ResizeAlignsCornersWithTheLastPixel", 19,
   R"((float[1,1,1,5] x) => (float[] y) <float[4] s = {1, 1, 1, 0.7}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , s) })",
   {1, 1, 1, 3}, {1, 3, 5},
   {{1, 2, 3, 4, 5}}},
  {"CubicResizeAlignsCornersWithTheLastPixel", 19,
   R"((float[1,1,1,4] x) => (float[] y) <float[4] s = {1, 1, 1, 0.8}> {
        y = Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, , s) })",
   {1, 1, 1, 3}, {1, 2.71875, 8},
   {{1, 2, 4, 8}}},
  {"ResizeCropsUpToTheLastPixel", 19,
   R"((float[1,1,1,5] x) => (float[] y)
      <float[8] r = {0, 0, 0, 0, 1, 1, 1, 1}, float[4] s = {1, 1, 1, 0.7}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, r, s) })",
   {1, 1, 1, 3}, {1, 3, 5},
   {{1, 2, 3, 4, 5}}},
  {"MaxUnpoolCountsIndicesWithinItsOutput", 22,
   R"((float[1,1,1,1] x, int64[1,1,1,1] i) => (float[] y) <int64[4] s = {1, 1, 2, 3}> {
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(x, i, s) })",
   {1, 1, 2, 3}, {0, 0, 0, 7, 0, 0},
   {{7}, {3}}},
  {"MaxUnpoolUndoesAPoolThatRoundedUp", 22,
   R"((float[1,1,2] x, int64[1,1,2] i) => (float[] y) <int64[3] s = {1, 1, 3}> {
        y = MaxUnpool<kernel_shape = [2], strides = [2]>(x, i, s) })",
   {1, 1, 3}, {7, 0, 8},
   {{7, 8}, {0, 2}}},
  {"HalfRangeCountsInFloat32", 27,
   R"(() => (float[] y) <float a = {0}, float b = {6156}, float d = {3}, int64[2] i = {2049, 2051}> {
        first = Cast<to = 10>(a)  end = Cast<to = 10>(b)  step = Cast<to = 10>(d)
        all = Range<stash_type = 1>(first, end, step)  y = Gather(all, i) })",
   {2}, {6148, 6152}},
  {"SignedRightShiftsKeepTheSign", 28,
   R"((int32[5] x, int32[5] n) => (int32[] y) { y = BitShift<direction = "RIGHT">(x, n) })",
   {5}, {-4, -1, -1, 0, 2},
   {{-8, -8, -8, 8, 8}, {1, 32, -1, 40, 2}}},
  {"SignedLeftShiftsDropBits", 28,
   R"((int8[4] x, int8[4] n) => (int8[] y) { y = BitShift<direction = "LEFT">(x, n) })",
   {4}, {-126, -12, 0, 0},
   {{65, -3, 1, 1}, {1, 2, 8, -1}}},
  {"RealModHasTheDivisorsSignEvenAtZero", 28,
   R"((float[4] x, float[4] d) => (float[] y) { m = Mod(x, d)  y = Reciprocal(m) })",
   {4}, {-INFINITY, INFINITY, 0.5, -0.5},
   {{4, -4, -1, 1}, {-2, 2, 3, -3}}},
  {"SpaceToDepthKeepsEachChannelTogether", 28,
   R"((float[1,2,2,2] x) => (float[] y) { y = SpaceToDepth<blocksize = 2, mode = "CRD">(x) })",
   {1, 8, 1, 1}, {1, 2, 3, 4, 5, 6, 7, 8},
   {{1, 2, 3, 4, 5, 6, 7, 8}}},
  {"GemmTransposesAStackOfMatrices", 29,
   R"((float[2,2,1] a, float[2,1] b) => (float[] y) { y = Gemm<transA = 1>(a, b) })",
   {2, 1, 1}, {21, 43},
   {{1, 2, 3, 4}, {1, 10}}},
  {"GemmTakesAVector", 29,
   R"((float[2] a, float[2,2] b) => (float[] y) { y = Gemm<transA = 1>(a, b) })",
   {2}, {31, 42},
   {{1, 10}, {1, 2, 3, 4}}},
  {"HammingWindowBeforeOpset29", 28,
   R"(() => (float[] y) <int64 n = {4}> { y = HammingWindow(n) })",
   {4}, {0.086956523, 0.54347831, 1, 0.54347825}},
  {"HammingWindowFromOpset29", 29,
   R"(() => (float[] y) <int64 n = {4}> { y = HammingWindow(n) })",
   {4}, {0.080000013, 0.54000002, 1, 0.54000002}},
  {"MeanVarianceNormalizationTakesAnEpsilon", 29,
   R"((float[1,2] x) => (float[] y) {
        y = MeanVarianceNormalization<axes = [1], epsilon = 1.0>(x) })",
   {1, 2}, {-0.66666669, 0.66666669},
   {{1, 5}}},
  {"ScatteredMeansIncludeTheData", 29,
   R"((float[3] x, int64[3] i, float[3] u) => (float[] y) {
        y = ScatterElements<reduction = "mean">(x, i, u) })",
   {3}, {3, 2, 3.5},
   {{1, 2, 3}, {0, -3, 2}, {2, 6, 4}}},
  {"ScatteredMeansOfIntegersRoundDownAndDoNotWrap", 29,
   R"((int8[3] x, int32[3,1] i, int8[3] u) => (int8[] y) {
        y = ScatterND<reduction = "mean">(x, i, u) })",
   {3}, {124, -1, -2},
   {{120, -1, -4}, {0, 0, 2}, {127, 126, 1}}},
  {"Expm1KeepsItsDigitsNearZero", 29,
   R"((float[3] x, float[3] unit) => (float[] y) { e = Expm1(x)  y = Div(e, unit) })",
   {3}, {1, -1, 1.7182819},
   {{1e-10, -30, 1}, {1e-10, 1, 1}}},
  {"Log1pKeepsItsDigitsNearZero", 29,
   R"((float[3] x, float[3] unit) => (float[] y) { l = Log1p(x)  y = Div(l, unit) })",
   {3}, {1, -INFINITY, 0.69314718},
   {{1e-10, -1, 1}, {1e-10, 1, 1}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Revised, Operators, ::testing::ValuesIn(kRevisedExamples));

}  // namespace
}  // namespace onnxc::test

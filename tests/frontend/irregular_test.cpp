// The scatters, TopK, running totals and recurrent layers, in the corners that ONNX's own cases
// leave out. The layers have one unit and linear activations, so that their results can be checked
// by eye.

#include <cmath>

#include "examples.h"

namespace onnxc::test {
namespace {

// clang-format off
const std::vector<Example> kIrregularExamples = {
  {"ScatterElementsKeepsTheLastUpdate", 13,
   R"((float[3] x, int64[5] i, float[5] u) => (float[] y) { y = ScatterElements(x, i, u) })",
   {3}, {50, 2, 30}, {{1, 2, 3}, {2, -1, 2, -3, 0}, {10, 20, 30, 40, 50}}},
  {"ScatterElementsWithFewerIndicesThanLines", 18,
   R"((float[2,3] x, int64[1,3] i, float[1,3] u) => (float[] y) {
        y = ScatterElements<axis = 1, reduction = "mul">(x, i, u) })",
   {2, 3}, {1, 400, 90, 4, 5, 6}, {{1, 2, 3, 4, 5, 6}, {1, 1, 2}, {10, 20, 30}}},
  {"ScatterNDCountsEachCoordinateFromItsEnd", 18,
   R"((float[2,2] x, int64[3,2] i, float[3] u) => (float[] y) {
        y = ScatterND<reduction = "max">(x, i, u) })",
   {2, 2}, {1, 30, 3, 20}, {{1, 2, 3, 4}, {-2, 1, -1, -1, 1, 1}, {30, 20, 10}}},
  {"TensorScatterWrapsAround", 24,
   R"((float[2,3,1] x, float[2,2,1] u, int64[2] i) => (float[] y) {
        y = TensorScatter<mode = "circular">(x, u, i) })",
   {2, 3, 1}, {20, 2, 10, 4, 30, 40}, {{1, 2, 3, 4, 5, 6}, {10, 20, 30, 40}, {2, 7}}},
  {"TopKTakesNaNForLargestAndTiesInOrder", 9,
   R"((float[5] x) => (float[] y, int64[] i) { y, i = TopK<k = 4>(x) })",
   {4}, {3, 1, 4, 0}, {{1, 2, 1, NAN, 2}}},
  {"TopKOfNone", 11,
   R"((float[2,3] x) => (float[] y) <int64[1] k = {0}> { y, i = TopK(x, k) })",
   {2, 0}, {}},
  {"CumProdExclusiveInReverse", 26,
   R"((float[4] x) => (float[] y) <int64 axis = {0}> {
        y = CumProd<exclusive = 1, reverse = 1>(x, axis) })",
   {4}, {24, 12, 4, 1}},
  {"RnnReversesEachSequenceWithinItsLength", 14,
   R"((float[2,3,1] x, int32[2] n) => (float[] y)
      <float[2,1,1] w = {1, 1}, float[2,1,1] r = {10, 10}> {
        y = RNN<direction = "bidirectional", layout = 1, activations = ["Relu", "Affine"],
                activation_alpha = [2.0]>(x, w, r, , n) })",
   {2, 3, 2, 1}, {1, 2482, 12, 124, 123, 6, 4, 208, 45, 10, 0, 0}, {{1, 2, 3, 4, 5, 6}, {3, 2}}},
  {"GruResetsTheStateBeforeItsBias", 14,
   R"((float[1,1,1] x, float[1,1,1] h) => (float[] y)
      <float[1,3,1] w = {0.25, 0.5, 1}, float[1,3,1] r = {0, 0, 3},
       float[1,6] b = {0, 0, 0, 0, 0, 8}> {
        y = GRU<activations = ["Relu", "Relu"]>(x, w, r, b, , h) })",
   {1, 1, 1, 1}, {0.75 * (1 + 0.5 * 4 * 3 + 8) + 0.25 * 4}, {{1}, {4}}},
  {"GruResetsTheProductWithItsBias", 14,
   R"((float[1,1,1] x, float[1,1,1] h) => (float[] y)
      <float[1,3,1] w = {0.25, 0.5, 1}, float[1,3,1] r = {0, 0, 3},
       float[1,6] b = {0, 0, 0, 0, 0, 8}> {
        y = GRU<activations = ["Relu", "Relu"], linear_before_reset = 1>(x, w, r, b, , h) })",
   {1, 1, 1, 1}, {0.75 * (1 + 0.5 * (4 * 3 + 8)) + 0.25 * 4}, {{1}, {4}}},
  {"LstmClipsItsGatesButNotItsCell", 14,
   R"((float[1,1,1] x, float[1,1,1] c) => (float[] y)
      <float[1,4,1] w = {0.25, 9, 9, 9}, float[1,4,1] r = {0, 0, 0, 0}> {
        y = LSTM<activations = ["Relu", "Relu", "Relu"], clip = 2.0, input_forget = 1>
            (x, w, r, , , , c) })",
   {1, 1, 1, 1}, {2 * (0.75 * 8 + 0.25 * 2)}, {{1}, {8}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Irregular, Operators, ::testing::ValuesIn(kIrregularExamples));

}  // namespace
}  // namespace onnxc::test

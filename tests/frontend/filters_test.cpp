// The operators whose sizes come from data, in the corners that ONNX's own cases leave out.

#include <cmath>

#include "examples.h"

namespace onnxc::test {
namespace {

// clang-format off
const std::vector<Example> kFilterExamples = {
  {"NonZeroCountsNaNButNotMinusZero", 13,
   "(float[2,1,3] x) => (int64[] y) { y = NonZero(x) }",
   {3, 2}, {0, 1, 0, 0, 2, 0}, {{0, -0.0, NAN, 7, 0, 0}}},
  {"NonZeroOfNothing", 13, "(float[2,2] x) => (int64[] y) { y = NonZero(x) }",
   {2, 0}, {}, {{0, 0, 0, 0}}},
  {"CompressTakesAShorterCondition", 11,
   "(float[2,3] x, bool[2] c) => (float[] y) { y = Compress<axis = -1>(x, c) }",
   {2, 1}, {2, 5}, {{1, 2, 3, 4, 5, 6}, {0, 1}}},
  {"UniqueJoinsZerosAndNaNs", 11,
   "(float[6] x) => (int64[] n) { y, i, j, n = Unique(x) }",
   {3}, {2, 1, 3}, {{NAN, 0, 4, NAN, -0.0, NAN}}},
  {"UniqueRowsCompareByTheirFirstDifference", 11,
   "(int32[4,3] x) => (int64[] j) { y, i, j = Unique<axis = 0>(x) }",
   {4}, {2, 1, 2, 0}, {{1, 5, 9, 1, 5, -2, 1, 5, 9, 0, 8, 9}}},
  {"UnsortedUniqueKeepsTheOrderOfFirstAppearance", 11,
   "(int64[2,4] x) => (int64[] y) { y = Unique<axis = 1, sorted = 0>(x) }",
   {2, 3}, {3, 1, 3, 0, 0, -1}, {{3, 1, 3, 3, 0, 0, 0, -1}}},
  {"SuppressionSelectsNothingWithoutALimit", 11,
   "(float[1,2,4] b, float[1,1,2] s) => (int64[] y) { y = NonMaxSuppression(b, s) }", {0, 3}, {}},
  {"SuppressionKeepsAnOverlapAtTheThresholdButNoScoreAtIts", 11,
   R"((float[1,4,4] b, float[1,1,4] s, int64[1] most, float overlap, float least) => (int64[] y) {
        y = NonMaxSuppression(b, s, most, overlap, least) })",
   {2, 3}, {0, 0, 1, 0, 0, 0},
   {{0, 0, 2, 1,  2, 2, 0, 0,  0, 0, 2, 1.5,  9, 9, 10, 10}, {3, 4, 2, 1}, {1e15}, {0.5}, {1}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Filters, Operators, ::testing::ValuesIn(kFilterExamples));

TEST(Filters, OneMaskGivesOneSize) {
  const Graph graph = import_text(13, R"((float[5] x) => (int64[] a, int64[] b, float[] c) {
    mask = Cast<to = 9>(x)  a = NonZero(x)  b = NonZero(mask)  c = Compress(x, mask) })");
  const Extent count = graph.shape(graph.outputs[0].value)[1];
  EXPECT_EQ(count.bounds(), (Interval{0, 5}));
  EXPECT_EQ(graph.shape(graph.outputs[1].value)[1], count);
  EXPECT_EQ(graph.shape(graph.outputs[2].value)[0], count);
}

}  // namespace
}  // namespace onnxc::test

// Operators, versions and settings that today's exporters seldom write.

#include <cmath>

#include "examples.h"

namespace onnxc::test {
namespace {

// clang-format off
const std::vector<Example> kRareExamples = {
  {"LogCumSumExpRunsAlongItsAxis", 29,
   "(float[2,2] x) => (float[] y) { y = LogCumSumExp(x) }",
   {2, 2}, {0, 1, std::log(2), 1 + std::log(2)}, {{0, 1, 0, 1}}},
  {"LogCumSumExpKeepsSmallTermsBeforeHugeOnes", 29,
   "(double[4] x) => (double[] y) { y = LogCumSumExp(x) }",
   {4}, {-1000, -1000 + std::log(2), 1000, 1000}, {{-1000, -1000, 1000, 0}}},
  {"LogCumSumExpPassesInfinitiesAndNaN", 29,
   "(float[7] x) => (float[] y) { y = LogCumSumExp(x) }",
   {7}, {-INFINITY, -INFINITY, 1, INFINITY, INFINITY, NAN, NAN},
   {{-INFINITY, -INFINITY, 1, INFINITY, INFINITY, NAN, 1}}},

  // The pool holds 7, 5, (5, 7) and (5, 6).
  {"TfIdfCountsGramsWithSkips", 9,
   R"((int32[2,4] x) => (float[] y) {
        y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
            pool_int64s = [7, 5, 5, 7, 5, 6], ngram_counts = [0, 2], ngram_indexes = [3, 2, 1, 0]>(x) })",
   {2, 4}, {1, 1, 2, 1, 0, 0, 0, 1}, {{5, 6, 7, 5, 9, 7, 0, 1}}},
  {"IdfWeighsEachGramOnce", 9,
   R"((int64[3] x) => (float[] y) {
        y = TfIdfVectorizer<mode = "IDF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
            pool_int64s = [1, 2], ngram_counts = [0], ngram_indexes = [0, 1], weights = [0.5, 3.0]>(x) })",
   {2}, {0.5, 0}, {{1, 1, 4}}},

  {"ScanStopsAtEachItemsLength", 8,
   R"((int64[2] n, float[2,1] first, float[2,3,1] x) => (float[] y) {
        last, y = Scan<num_scan_inputs = 1, body = b (float[1] s, float[1] e) => (float[1] t, float[1] r) {
          t = Add(s, e)  r = Identity(t) }>(n, first, x) })",
   {2, 3, 1}, {1, 3, 6, 4, 0, 0}, {{3, 1}, {0, 0}}},
  {"ConsumedInputsChangeNothing", 1,
   "(float[2] x) => (float[] y) { y = Neg<consumed_inputs = [1]>(x) }", {2}, {-1, -2}},
  {"FirstConcatJoinsAxisOne", 1, "(float[1,1] x) => (float[] y) { y = Concat(x, x) }", {1, 2}, {1, 1}},
  {"FirstReshapeTakesAnAttribute", 1,
   "(float[2] x) => (float[] y) { y = Reshape<shape = [-1, 1]>(x) }", {2, 1}, {1, 2}},
  {"FirstPadTakesPaddings", 1,
   "(float[1] x) => (float[] y) { y = Pad<paddings = [1, 0], value = 5.0>(x) }", {2}, {5, 1}},
  {"FirstTileRepeatsOneAxis", 1,
   "(float[2,1] x) => (float[] y) <float tiles = {2}, float axis = {1}> { y = Tile(x, tiles, axis) }",
   {2, 2}, {1, 1, 2, 2}},
  {"FirstLpPoolTakesAnyPower", 1,
   "(float[1,1,2] x) => (float[] y) { y = GlobalLpPool<p = 0.5>(x) }", {1, 1, 1}, {9}, {{1, 4}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Rare, Operators, ::testing::ValuesIn(kRareExamples));

TEST(Unique, TakesSlicesOfThreeOpenAxes) {
  const Graph graph =
      import_text(11, "(float[a,b,c,d] x) => (float[] y) { y = Unique<axis = 0>(x) }");
  EXPECT_EQ(numbers_of(run_on(graph, {{{3, 1, 2, 1}, {2, 1, 1, 5, 2, 1}}})), (Numbers{1, 5, 2, 1}));
}

TEST(AveragePool, RefusesOnlyTheWindowsWhoseCountIsDisputed) {
  const auto pool = [](std::string_view length, int dilation) {
    return import_text(19, fmt::format(R"((float[1,1,{}] x) => (float[] y) {{
        y = AveragePool<kernel_shape = [2], strides = [2], dilations = [{}], ceil_mode = 1,
                        count_include_pad = 1>(x) }})",
                                       length, dilation));
  };
  const auto is_disputed =
      ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("different averages"));
  EXPECT_EQ(numbers_of(run(pool("5", 1))[0]), (Numbers{1.5, 3.5, 5}));  // As in PyTorch.
  EXPECT_THAT([&] { pool("6", 2); }, is_disputed);
  const Graph open = pool("length", 2);
  EXPECT_EQ(numbers_of(run_on(open, {{{1, 1, 5}}})), (Numbers{2, 4}));
  EXPECT_THAT([&] { run_on(open, {{{1, 1, 6}}}); }, is_disputed);
}

}  // namespace
}  // namespace onnxc::test

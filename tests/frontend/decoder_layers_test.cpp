// The layers of recent decoders: gated units, experts, and the two that carry a state.

#include <cmath>

#include "examples.h"

namespace onnxc::test {
namespace {

const double kLogOfHalf = std::log(0.5);

// clang-format off
const std::vector<Example> kDecoderLayerExamples = {
  {"SwiGLUGatesItsSecondInput", 28,
   "(float[2] a, float[2] b) => (float[] y) { y = SwiGLU<alpha = 2.0>(a, b) }",
   {2}, {0, 3 / (1 + std::exp(-2))}, {{0, 1}, {5, 3}}},
  {"GeGLUGatesItsSecondInput", 29,
   "(float[2] a, float[2] b) => (float[] y) { y = GeGLU(a, b) }",
   {2}, {0, 1 + std::erf(std::sqrt(0.5))}, {{0, 1}, {5, 2}}},
  {"GroupedMatMulUsesEachRowsOwnGroups", 29,
   R"((float[2,2] x, float[3,2,1] w, int64[2,2] i, float[3,1] b) => (float[] y) {
        y = GroupedMatMul(x, w, i, b) })",
   {2, 2, 1}, {317, 105, 225, 225}, {{1, 2, 3, 4}, {1, 2, 3, 4, 5, 6}, {2, 0, 1, 1}, {100, 200, 300}}},
  {"GroupedMatMulTransposesEachGroup", 29,
   "(float[1,2] x, float[2,2,2] w, int32[1,1] i) => (float[] y) { y = GroupedMatMul<transB = 1>(x, w, i) }",
   {1, 1, 2}, {17, 23}, {{1, 2}, {1, 2, 3, 4, 5, 6, 7, 8}, {1}}},

  {"CausalConvStartsFromZeros", 27,
   "(float[1,1,3] x, float[1,1,2] w, float[1] b) => (float[] y) { y, s = CausalConvWithState(x, w, b) }",
   {1, 1, 3}, {1.5, 12.5, 23.5}, {{1, 2, 3}, {10, 1}, {0.5}}},
  {"CausalConvReachesIntoThePast", 29,
   R"((float[1,1,3] x, float[1,1,2] w, float[1,1,2] p) => (float[] y) {
        y, s = CausalConvWithState<dilation = 2>(x, w, , p) })",
   {1, 1, 3}, {71, 82, 13}, {{1, 2, 3}, {10, 1}, {7, 8}}},
  {"CausalConvAppliesSilu", 27,
   R"((float[1,1,1] x, float[1,1,1] w) => (float[] y) { y, s = CausalConvWithState<activation = "silu">(x, w) })",
   {1, 1, 1}, {1 / (1 + std::exp(-1))}},
  {"CausalConvKeepsThePastThatAShortInputDoesNotReplace", 27,
   "(float[1,1,1] x, float[1,1,4] w, float[1,1,3] p) => (float[] s) { y, s = CausalConvWithState(x, w, , p) }",
   {1, 1, 3}, {7, 8, 1}, {{1}, {1, 1, 1, 1}, {6, 7, 8}}},
  {"CausalConvKeepsZerosBeforeAShortInput", 27,
   "(float[1,1,2] x, float[1,1,4] w) => (float[] s) { y, s = CausalConvWithState(x, w) }",
   {1, 1, 3}, {0, 1, 2}},

  // The state is 1 * 3 and then 3 + 2 * 4, and both query heads read it.
  {"LinearAttentionSharesAStateAmongQueries", 27,
   R"((float[1,2,2] q, float[1,2,1] k, float[1,2,1] v) => (float[] y) {
        y, s = LinearAttention<q_num_heads = 2, kv_num_heads = 1, update_rule = "linear">(q, k, v) })",
   {1, 2, 2}, {3, 6, 33, 44}, {{1, 2, 3, 4}, {1, 2}, {3, 4}}},
  {"LinearAttentionSharesKeysAmongStates", 29,
   R"((float[1,1,2] q, float[1,1,2] k, float[1,1,4] v) => (float[] y) {
        y, s = LinearAttention<q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4, scale = 2.0,
                               update_rule = "linear">(q, k, v) })",
   {1, 1, 4}, {2, 4, 24, 32}},
  {"LinearAttentionDecaysEachKeyFeature", 27,
   R"((float[1,1,2] q, float[1,1,2] k, float[1,1,1] v, float[1,1,2,1] p, float[1,1,2] g) => (float[] s) {
        y, s = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "gated">(q, k, v, p, g) })",
   {1, 1, 2, 1}, {3, 6}, {{1, 1}, {1, 2}, {1}, {4, 4}, {kLogOfHalf, 0}}},
  // 4 decays to 2, and moves a quarter of the way to 10. Then 2 moves all the way to 1.
  {"GatedDeltaRuleShowsEveryState", 29,
   R"((float[1,2,1] q, float[1,2,1] k, float[1,2,1] v, float[1,1,1,1] p, float[1,2,1] g, float[1,2,1] b)
        => (float[] all) { y, s, all = LinearAttention<q_num_heads = 1, kv_num_heads = 1>(q, k, v, p, g, b) })",
   {1, 2, 1, 1, 1}, {4, 1}, {{1, 1}, {1, 1}, {10, 1}, {4}, {kLogOfHalf, kLogOfHalf}, {0.25, 1}}},
  {"LinearAttentionKeepsAFloat32StateBesideBfloat16", 27,
   R"((float[1,1,1] x, float[1,1,1,1] p) => (float[] s) { n = Cast<to = 16>(x)
        y, s = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "linear">(n, n, n, p) })",
   {1, 1, 1, 1}, {4.0001}, {{2}, {0.0001}}},
  {"AttentionTakesValuesOfAnotherType", 23,
   "(float[1,1,1,1] q, float[1,1,2,1] k, double[1,1,2,1] v) => (float[] y) { y = Attention(q, k, v) }",
   {1, 1, 1, 1}, {2}, {{0}, {1, 2}, {1, 3}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(DecoderLayers, Operators, ::testing::ValuesIn(kDecoderLayerExamples));

std::string summing_attention(std::string_view tokens) {
  return fmt::format(
      R"((float[batch,{},1] x, float[batch,1,1,1] past) => (float[] present, float[] y) {{
      y, present = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "linear">(
          x, x, x, past) }})",
      tokens);
}

TEST(LinearAttention, TakesAnyBatchAndLength) {
  const Graph graph = import_text(27, summing_attention("tokens"));
  EXPECT_EQ(numbers_of(run_on(graph, {{{2, 2, 1}}, {{2, 1, 1, 1}, {10, 0}}})),
            (Numbers{1 * 11, 2 * 15, 3 * 9, 4 * 25}));
  EXPECT_EQ(run_on(graph, {{{1, 0, 1}}, {{1, 1, 1, 1}}}).shape(), (FixedShape{1, 0, 1}));
}

TEST(LinearAttention, IsOneLoopHoweverLongItIs) {
  const Graph graph = import_text(27, summing_attention("100000"));
  EXPECT_EQ(std::ranges::count_if(graph.nodes, &Node::is<While>), 1);
  EXPECT_EQ(graph.nodes.size(), import_text(27, summing_attention("100")).nodes.size());
}

TEST(CausalConv, TakesAnyBatchAndLength) {
  const Graph graph = import_text(27, R"((float[batch,1,length] x, float[batch,1,2] past)
      => (float[] present) <float[1,1,3] w = {1, 1, 1}> { y, present = CausalConvWithState(x, w, , past) })");
  EXPECT_EQ(numbers_of(run_on(graph, {{{2, 1, 3}}, {{2, 1, 2}}})), (Numbers{2, 3, 5, 6}));
  EXPECT_EQ(numbers_of(run_on(graph, {{{1, 1, 0}}, {{1, 1, 2}, {7, 8}}})), (Numbers{7, 8}));
}

TEST(GroupedMatMul, FailsTheRunForAGroupThatDoesNotExist) {
  const Graph graph = import_text(29, R"((float[1,1] x, float[2,1,1] w, int64[1,1] i)
      => (float[] y) { y = GroupedMatMul(x, w, i) })");
  EXPECT_THAT([&] { run(graph, {{1}, {1, 2}, {-1}}); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("from 0 to 1")));
}

}  // namespace
}  // namespace onnxc::test

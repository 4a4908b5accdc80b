// Each of ONNX Runtime's own operators must give what the plain nodes give that it stands for.

#include <gmock/gmock.h>

#include <cmath>

#include "examples.h"
#include "ir/evaluator.h"

namespace onnxc::test {
namespace {

struct Equivalence {
  std::string name;
  std::string inputs;
  std::string constants;
  /// Both compute `y`. The operators of the first are in the domain com.microsoft.
  std::string fused;
  std::string plain;
};

void PrintTo(const Equivalence& equivalence, std::ostream* out) { *out << equivalence.name; }

// clang-format off
const std::vector<Equivalence> kEquivalences = {
  {"FusedConvAddsBeforeItsActivation", "float[1,2,4,4] x, float[3,2,3,3] w, float[3] b, float[1,3,2,2] z",
   "float low = {-0.5}, float high = {0.25}",
   R"(y = com.microsoft.FusedConv<activation = "Clip", activation_params = [-0.5, 0.25]>(x, w, b, z))",
   "c = Conv(x, w, b)  s = Add(c, z)  y = Clip(s, low, high)"},
  {"NhwcConv", "float[1,4,5,2] x, float[3,2,3,2] w, float[3] b", "",
   "y = com.microsoft.NhwcConv(x, w, b)",
   R"(p = Transpose<perm = [0,3,1,2]>(x)  f = Transpose<perm = [0,3,1,2]>(w)  c = Conv(p, f, b)
      y = Transpose<perm = [0,2,3,1]>(c))"},
  {"FusedGemm", "float[2,3] a, float[4,3] b, float[4] c", "",
   R"(y = com.microsoft.FusedGemm<transB = 1, alpha = 0.5, activation = "Selu",
                                  activation_alpha = 0.7, activation_gamma = 1.3>(a, b, c))",
   "g = Gemm<transB = 1, alpha = 0.5>(a, b, c)  y = Selu<alpha = 0.7, gamma = 1.3>(g)"},
  {"FusedMatMulMovesTheBatchBeforeItTransposes", "float[5,2,3,4] a, float[5,2,3,6] b", "float k = {0.3}",
   "y = com.microsoft.FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1, alpha = 0.3>(a, b)",
   R"(l = Transpose<perm = [1,2,3,0]>(a)  r = Transpose<perm = [1,2,0,3]>(b)  p = MatMul(l, r)
      y = Mul(p, k))"},
  {"BiasGelu", "float[2,3] x, float[3] b", "",
   "g = com.microsoft.BiasGelu(x, b)  y = com.microsoft.Gelu(g)",
   "s = Add(x, b)  g = Gelu(s)  y = Gelu(g)"},
  {"FastGelu", "float[2,3] x, float[3,3] w, float[3] b", "",
   "g = com.microsoft.GemmFastGelu(x, w, b)  y = com.microsoft.FastGelu(g, b)",
   R"(p = Gemm(x, w, b)  g = Gelu<approximate = "tanh">(p)  s = Add(g, b)
      y = Gelu<approximate = "tanh">(s))"},
  {"BiasSplitGeluAndBiasAdd", "float[1,2,6] x, float[6] b, float[3] c, float[1,2,3] skip", "",
   "g = com.microsoft.BiasSplitGelu(x, b)  y = com.microsoft.BiasAdd(g, c, skip)",
   R"(s = Add(x, b)  value, gate = Split<axis = 2, num_outputs = 2>(s)  g = Gelu(gate)
      m = Mul(value, g)  y = Sum(m, c, skip))"},
  {"BiasSoftmax", "float[2,2,3] x, float[2,1,3] b", "",
   "y = com.microsoft.BiasSoftmax<axis = 2, is_inner_broadcast = 1>(x, b)",
   "s = Add(x, b)  y = Softmax(s)"},
  {"SkipLayerNormalization", "float[2,3,4] x, float[3,4] skip, float[4] g, float[4] h, float[4] b", "",
   "n, m, d, s = com.microsoft.SkipLayerNormalization(x, skip, g, h, b)  y = Sum(n, m, d, s)",
   "s = Sum(x, skip, b)  n, m, d = LayerNormalization<epsilon = 1e-12>(s, g, h)  y = Sum(n, m, d, s)"},
  {"SimplifiedLayerNormalizations", "float[2,3,4] x, float[2,3,4] skip, float[4] g, float[4] b", "",
   R"(n = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, skip, g, b)
      y = SimplifiedLayerNormalization(n, g))",
   "s = Sum(x, skip, b)  n = RMSNormalization<epsilon = 0.1>(s, g)  y = RMSNormalization(n, g)"},
  {"EmbedLayerNormalization", "float[5,4] words, float[6,4] places, float[2,4] kinds, float[4] g, float[4] h",
   "int32[2,3] ids = {4,0,2,1,1,3}, int32[2,3] parts = {0,0,1,0,1,1}, int32[3] steps = {0,1,2}",
   "y = com.microsoft.EmbedLayerNormalization(ids, parts, words, places, kinds, g, h)",
   R"(a = Gather(words, ids)  b = Gather(places, steps)  c = Gather(kinds, parts)  s = Sum(a, b, c)
      y = LayerNormalization<epsilon = 1e-12>(s, g, h))"},
  {"QEmbedLayerNormalization", "",
   R"(int32[1,2] ids = {2,0}, uint8[3,2] words = {1,9,4,4,200,7}, uint8[2,2] places = {3,50,8,1},
      uint8[2] g = {20,30}, uint8[2] h = {1,2}, float a = {0.5}, float b = {0.25},
      uint8 z = {2}, uint8 o = {7})",
   "y = com.microsoft.QEmbedLayerNormalization<epsilon = 90.0>(ids, , words, places, , g, h, , a, b, , b, a, z, o, , o, z)",
   R"(w = DequantizeLinear(words, a, z)  p = DequantizeLinear(places, b, o)  e = Gather(w, ids)
      s = Add(e, p)  gamma = DequantizeLinear(g, b, o)  beta = DequantizeLinear(h, a, z)
      y = LayerNormalization<epsilon = 90.0>(s, gamma, beta))"},
  {"SkipGroupNorm", "float[2,2,3,4] x, float[4] g, float[4] h, float[2,4] skip, float[4] b",
   "int64[2] axes = {1,2}",
   "y = com.microsoft.SkipGroupNorm<groups = 2, activation = 1>(x, g, h, skip, b)",
   R"(u = Unsqueeze(skip, axes)  s = Sum(x, u, b)  p = Transpose<perm = [0,3,1,2]>(s)
      n = GroupNormalization<num_groups = 2>(p, g, h)  a = Swish(n)  y = Transpose<perm = [0,2,3,1]>(a))"},
  {"AttentionWithTheEndsAndStartsOfItsSequences", "float[2,3,4] x, float[4,12] w, float[12] b",
   "int32[4] limits = {2,3,0,1}, bool[2,1,1,3] mask = {1,1,0,0,1,1}",
   "y = com.microsoft.Attention<num_heads = 2>(x, w, b, limits)",
   R"(p = MatMul(x, w)  s = Add(p, b)  q, k, v = Split<axis = 2, num_outputs = 3>(s)
      y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, mask))"},
  {"UnidirectionalAttentionWithAPast", "float[1,3,4] x, float[4,12] w, float[2,1,2,2,2] past",
   "int64 first = {0}, int64 second = {1}",
   "y = com.microsoft.Attention<num_heads = 2, unidirectional = 1, scale = 0.3>(x, w, , , past)",
   R"(p = MatMul(x, w)  q, k, v = Split<axis = 2, num_outputs = 3>(p)
      pk = Gather(past, first)  pv = Gather(past, second)
      y = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1, scale = 0.3>(q, k, v, , pk, pv))"},
  {"QAttention", "float[6] b",
   R"(uint8[1,2,2] x = {1,9,4,7}, int8[2,6] w = {1,-2,3,4,-5,6,7,8,-9,1,2,3}, float s = {0.25},
      float t = {0.125}, uint8 z = {3})",
   "y = com.microsoft.QAttention<num_heads = 1>(x, w, b, s, t, , z)",
   "f = DequantizeLinear(x, s, z)  m = DequantizeLinear(w, t)  y = com.microsoft.Attention<num_heads = 1>(f, m, b)"},
  {"MultiHeadAttentionWithBiasesAndAMask",
   "float[2,2,4] q, float[2,3,4] k, float[2,3,2] v, float[10] b, float[1,2,2,3] extra",
   "int32[2,3] flags = {1,1,0,1,0,1}, float[2,1,1,3] offsets = {0,0,-3,0,-3,0}, int64[3] sizes = {4,4,2}",
   "y = com.microsoft.MultiHeadAttention<num_heads = 2, mask_filter_value = -3.0>(q, k, v, b, flags, extra)",
   R"(bq, bk, bv = Split(b, sizes)  qq = Add(q, bq)  kk = Add(k, bk)  vv = Add(v, bv)
      mask = Add(offsets, extra)  y = Attention<q_num_heads = 2, kv_num_heads = 2>(qq, kk, vv, mask))"},
  {"MultiHeadAttentionWithInterleavedInputs", "float[1,3,2,3,2] all", "int64[3] shape = {1,3,4}",
   "y = com.microsoft.MultiHeadAttention<num_heads = 2>(all)",
   R"(a, b, c = Split<axis = 3, num_outputs = 3>(all)  q = Reshape(a, shape)  k = Reshape(b, shape)
      v = Reshape(c, shape)  y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v))"},
  {"RotaryEmbeddingCountsFromOnePosition", "float[1,2,8] x, float[5,2] c, float[5,2] s",
   "int64[1] first = {3}, int64[1,2] all = {3,4}",
   "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, first, c, s)",
   "y = RotaryEmbedding<interleaved = 1, num_heads = 2>(x, c, s, all)"},
  {"GroupQueryAttentionWithRotationsAWindowAndACap",
   "float[1,2,8] q, float[1,2,4] k, float[1,2,4] v, float[1,1,3,4] pk, float[1,1,3,4] pv, float[6,2] c, float[6,2] s",
   "int32[1] last = {4}, int32 total = {5}, int64[1,2] at = {3,4}",
   R"(y = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1,
          local_window_size = 3, softcap = 0.5>(q, k, v, pk, pv, last, total, c, s))",
   R"(rq = RotaryEmbedding<num_heads = 2>(q, c, s, at)  rk = RotaryEmbedding<num_heads = 1>(k, c, s, at)
      y = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1, left_window_size = 2,
                    softcap = 0.5>(rq, rk, v, , pk, pv))"},
  {"QuantisedOperatorsWithChannelsLast", "float[1,4,4,2] x",
   "int8[2,2,1,1] w = {1,-2,3,4}, float s = {0.05}, float t = {0.25}, uint8 z = {100}, int8 o = {0}",
   R"(q = QuantizeLinear(x, s, z)  c = com.microsoft.QLinearConv<channels_last = 1>(q, s, z, w, t, o, s, z)
      m = com.microsoft.NhwcMaxPool<kernel_shape = [2, 2]>(c)
      a = com.microsoft.QLinearAveragePool<kernel_shape = [1, 2], channels_last = 1>(m, s, z, s, z)
      y = DequantizeLinear(a, s, z))",
   R"(p = Transpose<perm = [0,3,1,2]>(x)  q = QuantizeLinear(p, s, z)  c = QLinearConv(q, s, z, w, t, o, s, z)
      m = MaxPool<kernel_shape = [2, 2]>(c)
      a = com.microsoft.QLinearAveragePool<kernel_shape = [1, 2]>(m, s, z, s, z)
      d = DequantizeLinear(a, s, z)  y = Transpose<perm = [0,2,3,1]>(d))"},
  {"DynamicQuantizeLSTM", "float[3,1,2] x",
   R"(int8[1,2,4] w = {1,-2,3,4,-5,6,7,8}, int8[1,1,4] r = {9,-3,2,5}, float[1,4] ws = {0.1,0.2,0.3,0.4},
      int8[1,4] wz = {0,1,0,-1}, float[1] rs = {0.25}, int8[1] rz = {1},
      float[1,4,2] fw = {0.1,-0.5,-0.6,1,0.9,2.1,2,3.6}, float[1,4,1] fr = {2,-1,0.25,1})",
   "y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 1>(x, w, r, , , , , , ws, wz, rs, rz)",
   "y = LSTM<hidden_size = 1>(x, fw, fr)"},
};

const std::vector<Example> kMicrosoftExamples = {
  {"EmbedLayerNormalizationCountsTheMask", 11,
   R"((float[1,2] table, float[2] g) => (int32[] y)
      <int32[2,1] ids = {0, 0}, int32[2,1] mask = {1, 0}> {
        n, y = com.microsoft.EmbedLayerNormalization(ids, , table, table, , g, g, mask) })",
   {2}, {1, 0}},
  {"LayerNormalizationBeforeItsOpset", 11,
   "(float[1,2] x, float[2] g) => (float[] y) { y = LayerNormalization<epsilon = 0.0>(x, g) }",
   {1, 2}, {-1, 2}},
  {"GroupQueryAttentionWritesBehindEachSequencesOwnKeys", 17,
   R"((float[2,1,1] x, float[2,1,3,1] past) => (float[] y) <int32[2] last = {2, 1}, int32 total = {3}> {
        a, y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(x, x, x, past, past, last, total) })",
   {2, 1, 3, 1}, {1, 2, 10, 4, 20, 0}, {{10, 20}}},
  {"GroupQueryAttentionGivesASinkItsShare", 17,
   R"((float[1,1,3] all) => (float[] y) <int32[1] last = {0}, int32 total = {1}, float[1] sink = {2}> {
        y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(all, , , , , last, total, , , , , sink) })",
   {1, 1, 1}, {1.5}},
  {"MatMulNBitsTakesTheLowHalfFirstAndCentresOnEight", 17,
   R"((float[1,3] x) => (float[] y)
      <uint8[2,2,1] w = {169, 7, 240, 8}, float[4] s = {1, 10, 100, 1000}, float[2] b = {0.5, 0}> {
        y = com.microsoft.MatMulNBits<K = 3, N = 2, bits = 4, block_size = 2>(x, w, s, , , b) })",
   {1, 2}, {-24.5, 600}},
  {"MatMulNBitsWithPackedZeroPointsAndRegroupedBlocks", 17,
   R"((float[1,4] x) => (float[] y)
      <uint8[1,1] w = {228}, float[1,2] s = {1, 10}, uint8[1,1] z = {6}, int32[4] g = {1, 0, 0, 1}> {
        y = com.microsoft.MatMulNBits<K = 4, N = 1, bits = 2, block_size = 2>(x, w, s, z, g) })",
   {1, 1}, {68}},
  {"MatMulBnb4TakesTheHighHalfFirst", 17,
   R"((float[1,2] x) => (float[] y) <uint8[1] w = {53}, float[1] s = {4}> {
        y = com.microsoft.MatMulBnb4<K = 2, N = 1, block_size = 16, quant_type = 0>(x, w, s) })",
   {1, 1}, {8}},
  {"GatherBlockQuantizedGivesZerosOutOfRange", 17,
   R"((int64[3] i) => (float[] y) <uint8[2,1] w = {169, 7}, float[2,1] s = {1, 10}> {
        y = com.microsoft.GatherBlockQuantized<block_size = 16>(w, i, s) })",
   {3, 2}, {-10, -80, 1, 2, 0, 0}, {{-1, 0, 2}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Microsoft, Operators, ::testing::ValuesIn(kMicrosoftExamples),
                         ::testing::PrintToStringParamName());

class FusedOperator : public ::testing::TestWithParam<Equivalence> {
 protected:
  static Tensor result_of(const std::string& nodes) {
    const Equivalence& model = GetParam();
    const Graph graph = import_text(
        25, fmt::format("({}) => (float[] y) {} {{ {} }}", model.inputs,
                        model.constants.empty() ? "" : "<" + model.constants + ">", nodes));
    std::vector<Tensor> inputs;
    double angle = 0;
    inputs.reserve(graph.inputs.size());
    for (const Port& input : graph.inputs)
      inputs.push_back(Tensor::generate(graph.type(input.value), [&](int64_t) {
        angle += 1;
        return Scalar::from_float(std::sin(angle * angle));
      }));
    return evaluate(graph, inputs).front();
  }
};

TEST_P(FusedOperator, GivesWhatItsPartsGive) {
  const Tensor fused = result_of(GetParam().fused);
  const Tensor plain = result_of(GetParam().plain);
  EXPECT_EQ(fused.type(), plain.type());
  EXPECT_THAT(numbers_of(fused),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), numbers_of(plain)));
}

INSTANTIATE_TEST_SUITE_P(Microsoft, FusedOperator, ::testing::ValuesIn(kEquivalences),
                         ::testing::PrintToStringParamName());

TEST(GroupQueryAttention, RefusesALengthPastItsTotal) {
  const Graph graph =
      import_text(17, R"((float[1,1,3] all, int32[1] last) => (float[] y) <int32 total = {1}> {
      y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(all, , , , , last, total) })");
  EXPECT_THAT([&] { run(graph, {{1, 2, 3}, {1}}); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("seqlens_k")));
}

}  // namespace
}  // namespace onnxc::test

// The element types that the IR lacks: their codes, their rounding, and how they pass from node to
// node.

#include "frontend/narrow_types.h"

#include <gmock/gmock.h>

#include <cmath>

#include "examples.h"
#include "ir/scalar_evaluator.h"

namespace onnxc::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsNan;

// These are ONNX's codes for the types.
constexpr int kBFloat16 = 16;
constexpr int kE4M3 = 17;
constexpr int kE4M3Uz = 18;
constexpr int kE5M2 = 19;
constexpr int kE5M2Uz = 20;
constexpr int kUInt4 = 21;
constexpr int kInt4 = 22;
constexpr int kE2M1 = 23;
constexpr int kE8M0 = 24;
constexpr int kInt2 = 26;
constexpr int kE2M3 = 27;
constexpr int kE3M2 = 28;

double value_of(int type, int code) {
  const Expr value = value_of_code(*narrow_type_of(type), literal(ElementType::Int32, code));
  return ScalarEvaluator(value, {})({}).floating();
}

double rounded(int type, double number, NarrowRounding rounding = {}) {
  const Expr value =
      narrowed(*narrow_type_of(type), literal(ElementType::Float32, number), rounding);
  return ScalarEvaluator(value, {})({}).floating();
}

TEST(NarrowTypes, HaveTheExtremesThatOnnxLists) {
  struct Extremes {
    int type;
    double least;
    int largest_code;
    double largest;
  };
  for (const auto& [type, least, largest_code, largest] :
       {Extremes{kE4M3, 0x1p-9, 0x7E, 448}, Extremes{kE4M3Uz, 0x1p-10, 0x7F, 240},
        Extremes{kE5M2, 0x1p-16, 0x7B, 57344}, Extremes{kE5M2Uz, 0x1p-17, 0x7F, 57344},
        Extremes{kE2M1, 0.5, 7, 6}, Extremes{kE2M3, 0.125, 31, 7.5},
        Extremes{kE3M2, 0.0625, 31, 28}, Extremes{kE8M0, 0x1p-126, 254, 0x1p127},
        Extremes{kBFloat16, 0x1p-133, 0x7F7F, 0x1.FEp127}}) {
    EXPECT_EQ(value_of(type, 1), least) << type;
    EXPECT_EQ(value_of(type, largest_code), largest) << type;
  }
  EXPECT_EQ(value_of(kE5M2, 0xFC), -INFINITY);
  EXPECT_EQ(value_of(kE8M0, 0), 0x1p-127);
  for (const auto& [type, code] : {std::pair(kE4M3, 0xFF), std::pair(kE4M3Uz, 0x80),
                                   std::pair(kE5M2, 0x7D), std::pair(kE8M0, 0xFF)})
    EXPECT_THAT(value_of(type, code), IsNan()) << type;
}

TEST(NarrowTypes, RoundToTheNearestWithTiesToEven) {
  for (const int type : {kBFloat16, kE4M3, kE4M3Uz, kE5M2, kE5M2Uz, kE2M1, kE2M3, kE3M2}) {
    const int sign = 1 << (narrow_type_of(type)->bits - 1);
    const int step = type == kBFloat16 ? 257 : 1;
    for (int code = 0; code + 1 < sign && std::isfinite(value_of(type, code + 1)); code += step) {
      const double low = value_of(type, code);
      const double high = value_of(type, code + 1);
      ASSERT_EQ(value_of(type, sign + code + 1), -high) << type << " " << code;
      ASSERT_EQ(rounded(type, low + (high - low) / 4), low) << type << " " << code;
      ASSERT_EQ(rounded(type, (high - low) / 4 - high), -high) << type << " " << code;
      ASSERT_EQ(rounded(type, low / 2 + high / 2), code % 2 == 0 ? low : high)
          << type << " " << code;
    }
  }
}

TEST(NarrowTypes, SaturateOnlyIfAsked) {
  EXPECT_EQ(rounded(kE4M3, -INFINITY), -448);
  EXPECT_THAT(rounded(kE4M3, 465, {.saturates = false}), IsNan());
  EXPECT_EQ(rounded(kE5M2, 1e6, {.saturates = false}), INFINITY);
  EXPECT_EQ(rounded(kBFloat16, 3.4e38), INFINITY);
  EXPECT_THAT(rounded(kBFloat16, NAN), IsNan());
  EXPECT_FALSE(std::signbit(rounded(kE4M3Uz, -1e-9)));

  using enum NarrowRounding::Direction;
  EXPECT_THAT((Numbers{rounded(kE8M0, 2.1, {true, Up}), rounded(kE8M0, 3.9, {true, Down}),
                       rounded(kE8M0, 3, {true, Nearest}), rounded(kE8M0, INFINITY)}),
              ElementsAre(4, 2, 4, 0x1p127));
}

Numbers stored_numbers(int type, int64_t count, const std::string& bytes, bool is_raw) {
  const ScratchFolder folder;
  const std::string file = narrow_weights_model_file(type, count, bytes, is_raw);
  return numbers_of(run(import_onnx(folder.write("model.onnx", file), {})).front());
}

TEST(NarrowTypes, AreReadFromBothFieldsOfATensor) {
  for (const bool is_raw : {true, false}) {
    EXPECT_THAT(stored_numbers(kInt4, 3, "\x8F\x07", is_raw), ElementsAre(-1, -8, 7));
    EXPECT_THAT(stored_numbers(kUInt4, 2, "\x8F", is_raw), ElementsAre(15, 8));
    EXPECT_THAT(stored_numbers(kInt2, 4, "\xE4", is_raw), ElementsAre(0, 1, -2, -1));
    EXPECT_THAT(stored_numbers(kE4M3, 2, "\x38\xC4", is_raw), ElementsAre(1, -3));
  }
  EXPECT_THAT(stored_numbers(kBFloat16, 1, "\xC0\xBF", true), ElementsAre(-1.5));
  // Only raw data packs six bits without gaps.
  EXPECT_THAT(stored_numbers(kE2M3, 2, "\xC8\x07", true), ElementsAre(1, 7.5));
  EXPECT_THAT(stored_numbers(kE2M3, 2, "\x08\x1F", false), ElementsAre(1, 7.5));
  EXPECT_THAT([] { stored_numbers(kInt4, 5, "\x8F\x07", true); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("takes 3 bytes")));
}

// clang-format off
const std::vector<Example> kNarrowExamples = {
  {"QuantizeSaturatesToTheTypeOfItsZeroPointAfterThatHasMoved", 21,
   R"((float[3] x) => (float[] y) <float s = {0.5}, float one = {1}> {
        z = Cast<to = 22>(one)  moved = Identity(z)
        q = QuantizeLinear(x, s, moved)  y = DequantizeLinear(q, s, z) })",
   {3}, {-4.5, 1, 3}, {{-9, 1.2, 9}}},
  {"QuantizeToFloat8", 21,
   R"((float[3] x) => (float[] y) <float s = {2}> {
        q = QuantizeLinear<output_dtype = 17>(x, s)  y = DequantizeLinear(q, s) })",
   {3}, {2.25, -896, 36}, {{2.3, -5000, 37}}},
  {"DequantizeFloat4InBlocks", 23,
   R"((float[3] x) => (float[] y) <float[2] s = {1, 10}> {
        q = Cast<to = 23>(x)  y = DequantizeLinear<axis = 0, block_size = 2>(q, s) })",
   {3}, {1, 2, 30}},
  {"CastLikeTakesTheNarrowTypeOfAResult", 21,
   R"((float[1] x) => (float[] y) <float[1] fine = {1.003}> {
        a = Cast<to = 16>(x)  b = Relu(a)  c = CastLike(fine, b)  y = Cast<to = 1>(c) })",
   {1}, {1}},
  {"CastLikeTakesNoNarrowTypeFromWhatWasWidened", 21,
   R"((float[1] x) => (float[] y) <float[1] fine = {1.003}> {
        a = Cast<to = 16>(x)  b = Cast<to = 1>(a)  y = CastLike(fine, b) })",
   {1}, {1.003}},
  {"ANarrowTypeComesOutOfABranch", 21,
   R"((bool c, float[1] x) => (float[] y) <float[1] fine = {1.03}> {
        a = If<then_branch = t () => (float[] p) { p = Cast<to = 17>(x) },
               else_branch = e () => (float[] q) { n = Neg(x)  q = Cast<to = 17>(n) }>(c)
        b = CastLike(fine, a)  y = Cast<to = 1>(b) })",
   {1}, {1}},
  {"EachCarriedValueKeepsItsOwnType", 21,
   R"((int64 n, float[1] x) => (float[] y) <float[1] fine = {1.003}> {
        h = Cast<to = 16>(x)
        narrow, y = Loop<body = b (int64 i, bool c, float[1] u, float[1] v) => (bool d, float[] p, float[] q) {
          d = Identity(c)  p = Neg(u)  like = CastLike(fine, u)  wide = Cast<to = 1>(like)
          q = Add(wide, fine) }>(n, , h, x) })",
   {1}, {2.003}},
  {"PowHasTheTypeOfItsBase", 21,
   "(float[2] x) => (float[] y) { e = Cast<to = 16>(x)  y = Pow(x, e) }", {2}, {1, 4}},
  {"CastToInt4KeepsTheLowBits", 21,
   "(int32[3] x) => (float[] y) { a = Cast<to = 22>(x)  y = Cast<to = 1>(a) }",
   {3}, {-8, 7, 1}, {{8, -9, 17}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Narrow, Operators, ::testing::ValuesIn(kNarrowExamples),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace onnxc::test

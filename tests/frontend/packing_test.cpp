// Pack, Unpack and DequantizePacked.

#include <bit>
#include <random>

#include "examples.h"

namespace onnxc::test {
namespace {

// clang-format off
const std::vector<Example> kPackingExamples = {
  {"PackPutsTheLowestBitFirst", 29, "(uint8[8] x) => (uint8[] y) { y = Pack<bits = 3>(x) }",
   {3}, {136, 198, 250}, {{0, 1, 2, 3, 4, 5, 6, 7}}},
  {"PackStartsEachLineInANewWord", 29,
   "(uint8[3,2] x) => (uint8[] y) { y = Pack<bits = 5, axis = 0>(x) }",
   {2, 2}, {65, 31, 12, 64}, {{1, 31, 2, 0, 3, 16}}},
  {"PackFillsWideWords", 29,
   "(uint8[3] x) => (uint32[] y) { y = Pack<bits = 5, output_type = 12>(x) }", {1}, {3137}},
  {"PackPadsTheLastGroupOfDigits", 29,
   "(uint8[7] x) => (uint8[] y) { y = Pack<radix = 3, group_size = 5>(x) }",
   {2}, {102, 7}, {{0, 1, 2, 0, 1, 1, 2}}},
  {"UnpackIgnoresThePadding", 29,
   "(uint8[1] x, int64 n) => (uint8[] y) { y = Unpack<bits = 3>(x, n) }", {2}, {7, 7}, {{255}, {2}}},
  // The scale is the float16 0.5, and each byte holds elements i and i + 16.
  {"Q4BlocksHoldTheirLowNibblesFirst", 29,
   R"((uint8[18] x) => (float[] y) <int64[4] picks = {0, 1, 16, 17}> {
        all = DequantizePacked<format = "gguf:q4_0", shape = [32]>(x)  y = Gather(all, picks) })",
   {4}, {-3.5, 3.5, -3, 0}, {{0x00, 0x38, 0x21, 0x8f, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}}},
};
// clang-format on

INSTANTIATE_TEST_SUITE_P(Packing, Operators, ::testing::ValuesIn(kPackingExamples));

TEST(Packing, IsUndoneByUnpackingAtAnyLength) {
  std::mt19937 random(1);
  for (const auto& [radix, group] :
       {std::pair{2, 1}, {128, 1}, {3, 5}, {3, 39}, {256, 4}, {2, 62}}) {
    for (const int word_type : {2, 12}) {
      const Graph graph = import_text(29, fmt::format(R"((uint8[n] x) => (uint8[] y) {{
          words = Pack<radix = {0}, group_size = {1}, output_type = {2}>(x)  count = Size(x)
          y = Unpack<radix = {0}, group_size = {1}>(words, count) }})",
                                                      radix, group, word_type));
      for (const int64_t length : {0, 1, 97}) {
        Numbers codes(length);
        for (double& code : codes) code = static_cast<double>(random() % radix);
        EXPECT_EQ(numbers_of(run_on(graph, {{{length}, codes}})), codes) << radix << " " << group;
      }
    }
  }
}

TEST(Packing, RefusesWhatDoesNotFit) {
  for (const auto& [node, phrase] : std::map<std::string, std::string>{
           {"Pack<bits = 9>(x)", "1 to 8"},
           {"Pack<bits = 2, radix = 4>(x)", "either bits"},
           {"Pack<radix = 3, group_size = 40>(x)", "must fit an int64"},
           {"Unpack<bits = 4>(x, n)", "3 codes take 2 words, but there are 18"},
           {R"(DequantizePacked<format = "gguf:q4_0", shape = [64]>(x))", "36 bytes"},
           {R"(DequantizePacked<format = "gguf:q4_0", shape = [2, 16]>(x))", "multiple of"},
           {R"(DequantizePacked<format = "gguf:iq2_s", shape = [256]>(x))", "only these"}})
    EXPECT_THAT(
        [&] {
          import_text(29, "(uint8[18] x) => (uint8[] y) <int64 n = {3}> { y = " + node + "}");
        },
        ::testing::ThrowsMessage<UserError>(::testing::HasSubstr(phrase)));
}

struct DecodedBlocks {
  std::string format;
  int64_t elements;
  int64_t bytes;
  int64_t checksum;  ///< This covers the bits that the reference implementation of ONNX 1.24 gives.
};

const std::vector<DecodedBlocks> kDecodedBlocks = {
    {"q4_0", 32, 18, 175706353},   {"q4_1", 32, 20, 560027358},     {"q5_0", 32, 22, 695816017},
    {"q5_1", 32, 24, 600565972},   {"q8_0", 32, 34, 356715663},     {"q8_1", 32, 36, 589063074},
    {"q2_k", 256, 84, 884715917},  {"q3_k", 256, 110, 808140555},   {"q4_k", 256, 144, 695954492},
    {"q5_k", 256, 176, 222764625}, {"q6_k", 256, 210, 81670343},    {"q8_k", 256, 292, 953120615},
    {"iq4_nl", 32, 18, 65959374},  {"iq4_xs", 256, 136, 526511890}, {"tq1_0", 256, 54, 21095202},
    {"tq2_0", 256, 66, 759862211}, {"mxfp4", 32, 17, 933698801},    {"nvfp4", 64, 36, 967523244},
    {"q1_0", 128, 18, 619814551},  {"q2_0", 64, 18, 384020935},
};

TEST(Packing, EveryGgufFormatDecodesExactly) {
  for (const auto& [format, elements, bytes, expected] : kDecodedBlocks) {
    const Graph graph = import_text(29, fmt::format(R"((uint8[{}] x) => (float[] y) {{
        y = DequantizePacked<format = "gguf:{}", shape = [2, {}]>(x) }})",
                                                    2 * bytes, format, elements));
    Numbers blocks(2 * bytes);
    for (int i = 0; i < 2 * bytes; ++i) blocks[i] = (i * i * 7 + i * 37 + 11) % 251;
    int64_t checksum = 0;
    for (const double number : numbers_of(run(graph, {blocks})[0])) {
      const float without_negative_zero = number == 0 ? 0 : static_cast<float>(number);
      checksum = (checksum * 31 + std::bit_cast<uint32_t>(without_negative_zero)) % 1'000'000'007;
    }
    EXPECT_EQ(checksum, expected) << format;
  }
}

}  // namespace
}  // namespace onnxc::test

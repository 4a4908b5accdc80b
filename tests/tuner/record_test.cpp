#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "targets/presets.h"
#include "targets/target_file.h"
#include "targets/target_limits.h"
#include "tuner/record_json.h"

namespace onnxc::test {
namespace {

TEST(Record, TakesNoNumberThatItWouldHaveToRoundAndNothingDeep) {
  const std::string line = to_line(
      {.config = {"matmul", {{"rows", 4}}}, .template_versions = {1}, .seconds = 1, .shape = {9}});
  ASSERT_TRUE(std::holds_alternative<Record>(RecordParser().parse(line)));
  const std::string deep = std::string(1'000'000, '[') + std::string(1'000'000, ']');
  const std::pair<std::string, std::string> edits[] = {
      {R"("threads":1)", R"("threads":1.5)"},
      {R"("threads":1)", R"("threads":4294967297)"},
      {R"("threads":1)", R"("threads":true)"},
      {R"("threads":1)", R"("threads":1,"threads":2)"},
      {R"("format_version":2)", R"("format_version":0)"},
      {R"("rows":4)", R"("rows":1e300)"},
      {"[9]", "[1e300]"},
      {R"("none")", R"("unheard of")"},
      {R"("timing")", R"("target_fields":)" + deep + R"(,"timing")"},
      {R"("primitive")", R"("stages":)" + deep + R"(,"primitive")"}};
  for (const auto& [from, to] : edits) {
    const std::string edited = std::string(line).replace(line.find(from), from.size(), to);
    EXPECT_TRUE(std::holds_alternative<UnreadableLine>(RecordParser().parse(edited)))
        << to.substr(0, 40);
  }
}

TEST(Record, ReadsTheSameWhateverTheOrderOfItsFields) {
  const Problem pool{"pool", {{"int8", {1, 8, 4}, "8c"}}, {}, {{3}, {2}, {1}, {-1}}};
  const Problem reduce{"reduce", {{"float32", {}, "plain"}}, {7, 5}};
  const Record written{.signature = {"ab", Epilogue::Residual, fused_problem({pool, reduce})},
                       .kernel_hash = "cd",
                       .config = {"separate_stages", {}, {{"pool", {{"pixels", 2}}}, {"generic"}}},
                       .template_versions = {1, 2, 3},
                       .seconds = 1,
                       .ratio = 0.5};
  const std::string line = to_line(written);
  const std::string sorted = nlohmann::json::parse(line).dump();
  const std::string ratio = R"(,"ratio":0.5)";
  std::string ratio_last = std::string(line).erase(line.find(ratio), ratio.size());
  ratio_last.insert(ratio_last.rfind('}'), ratio);

  RecordParser parser;
  for (const std::string& text : {line, sorted, ratio_last, line}) {
    const Record read = std::get<Record>(parser.parse(text));
    EXPECT_EQ(read.signature.problem, written.signature.problem);
    EXPECT_EQ(read.config, written.config);
    EXPECT_EQ(to_line(read), line);
  }
}

TEST(TargetFile, MayLeaveRegistersUnusedButNotInventThem) {
  for (const Preset& preset : presets()) EXPECT_NO_THROW(check_register_count(preset.target));
  Target target = *find_target("armv7");
  target.vector_registers = 12;
  EXPECT_NO_THROW(check_register_count(target));
  target.vector_registers = 32;
  EXPECT_THAT(
      [&] { check_register_count(target); },
      ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("these instructions have 16")));
}

TEST(TargetFile, RefusesARepeatedFieldAndCachesInKilobytes) {
  const auto expect_refusal = [](const std::string& fields, const std::string& complaint) {
    EXPECT_THAT([&] { parse_target(R"({"kind": "aarch64", "model": "mine", )" + fields + "}"); },
                ::testing::ThrowsMessage<UserError>(::testing::HasSubstr(complaint)));
  };
  expect_refusal(R"("cores": 2, "cores": 4)", R"("cores" twice)");
  expect_refusal(R"("l1_bytes": 32)", "count bytes");
  expect_refusal(R"("cores": 2.5)", R"("cores" is 2.5)");
  expect_refusal(R"("cores": 2,)", "it is not JSON: parse error at line 1");
}

TEST(TargetFile, TakesAWholeNumberHoweverItIsSpeltAndAnyBuiltInBase) {
  const Target target = parse_target(
      R"({"kind": "mali", "model": "mine", "base": "g52-mesa", "cores": 6.0, "l2_bytes": 1e6})");
  EXPECT_EQ(target.cores, 6);
  EXPECT_EQ(target.l2_bytes, 1'000'000);
  EXPECT_EQ(target.gpu->threads_per_block, 256);
}

}  // namespace
}  // namespace onnxc::test

#include <cmath>
#include <cstring>
#include <filesystem>

#include "runtime/commands/benchmark.h"
#include "runtime/commands/npy.h"
#include "runtime/support/text.h"
#include "tests/runtime/fixtures.h"

namespace onnxc::runtime::test {
namespace {

using ::testing::ContainsRegex;

template <typename Element>
std::string npy_of(ElementType type, std::vector<int64_t> shape,
                   const std::vector<Element>& elements) {
  return npy_header({"", type, std::move(shape)}) + std::string(view_of(elements).text());
}

TEST(NpyFile, IsReadInEveryVersionAndOrderButNotCutShort) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  const std::string data("\0\1\0\4\0\2\0\5\0\3\1\6", 12);
  for (const char version : {1, 2, 3}) {
    std::string file = std::string("\x93NUMPY") + version + '\0' + static_cast<char>(header.size());
    file.append(version == 1 ? 1 : 3, '\0').append(header).append(data);
    const HostTensor tensor = parse_npy(file);
    EXPECT_EQ(spell_type(tensor.info), "int16[2, 3]");
    EXPECT_EQ(ByteView(tensor.data).text(),
              view_of(std::vector<int16_t>{1, 2, 3, 4, 5, 262}).text());
    for (size_t length = 0; length < file.size(); ++length) {
      EXPECT_THAT(error_of([&] { parse_npy(file.substr(0, length)); }), HasSubstr("save"));
    }
  }
}

TEST(NpyFile, HasNoMoreAxesThanNumpyAllows) {
  const auto file = [](size_t axes) {
    return npy_of<uint8_t>(ElementType::UInt8, std::vector<int64_t>(axes, 1), {7});
  };
  EXPECT_EQ(parse_npy(file(64)).info.shape.size(), 64);
  EXPECT_THAT(error_of([&] { parse_npy(file(65)); }), HasSubstr("header is damaged"));
}

TEST(NpyFile, IsWrittenAsNumpyDoes) {
  std::string expected("\x93NUMPY\1\0v\0", 10);
  expected += "{'descr': '|b1', 'fortran_order': False, 'shape': (3,), }";
  expected.resize(127, ' ');
  EXPECT_EQ(npy_header({"", ElementType::Bool, {3}}), expected + "\n");
  EXPECT_THAT(error_of([] { parse_npy(npy_header({"", ElementType::Int8, {-1}})); }),
              HasSubstr("header is damaged"));
}

TEST(BenchReport, HasNearestRankPercentiles) {
  TimeReply times = {{}, 5'000'000};
  for (uint64_t run = 200; run > 0; --run) times.run_nanoseconds.push_back(run * 1000);
  const Benchmark benchmark = summarize_benchmark({1, 2'500'000, 1}, times, true);
  EXPECT_EQ(
      benchmark_json(benchmark),
      R"({"median_ms": 0.100000, "min_ms": 0.001000, "p99_ms": 0.198000, "runs": 200, )"
      R"("load_ms": 2.500000, "peak_rss_bytes": 5000000, "threads": 1, "timing": "simulated"})"
      "\n");
  EXPECT_EQ(benchmark_text(benchmark),
            "median 0.1 ms (simulated), fastest 0.001 ms, p99 0.198 ms over 200 runs on 1 thread\n"
            "loaded in 2.5 ms; peak memory 5.0 MB\n");
}

TEST(BenchReport, MakesUpTheSameRealsInEachWidth) {
  constexpr int64_t kCount = 1000;
  const Bytes halves = made_up_input({"", ElementType::Float16, {kCount}});
  const Bytes floats = made_up_input({"", ElementType::Float32, {kCount}});
  int negative = 0;
  for (int64_t i = 0; i < kCount; ++i) {
    float real = 0;
    std::memcpy(&real, &floats[4 * i], sizeof real);
    const int bits = halves[2 * i] | halves[2 * i + 1] << 8;
    const double magnitude = std::ldexp(1024 + bits % 1024, (bits >> 10 & 31) - 25);
    EXPECT_NEAR(bits >> 15 != 0 ? -magnitude : magnitude, real, 1e-3);
    EXPECT_LE(std::abs(real), 1);
    negative += real < 0 ? 1 : 0;
  }
  EXPECT_NEAR(negative, 500, 100);
  EXPECT_EQ(made_up_input({"", ElementType::Int32, {2}}), Bytes(8));
}

TEST(Text, LosesItsControlsAndKeepsEveryScript) {
  const std::string harmless = "plain \\ \"é\" 模型 🙂\n\ttabbed";
  EXPECT_EQ(without_controls(harmless), harmless);
  EXPECT_EQ(without_controls("\x1b[2J\r\x7f"), R"(\x1b[2J\x0d\x7f)");
  EXPECT_EQ(without_controls("\xc2\x9b \x9b \xc0\x9b \xe2\x80\xae \xe6\xa8"),
            R"(\xc2\x9b \x9b \xc0\x9b \xe2\x80\xae \xe6\xa8)");
  EXPECT_STREQ(Error(ErrorKind::Io, "a\x07").what(), R"(a\x07)");
}

class RunnerOnABoard : public ::testing::Test {
 protected:
  RunnerOnABoard() {
    folder.write("model.tar", tar_of(shaped_artifact({{1, kElements}, {2, 5}})));
    folder.write("x.npy", npy_of(ElementType::Float32, {1, kElements}, sample_input()));
  }

  CommandResult runner(const std::string& arguments) const {
    return folder.run(to_shell_word(RUNNER_PATH) + " " + arguments);
  }
  std::string content(const std::string& name) const {
    return std::string(ByteView(read_file(folder.path(name))).text());
  }

  Folder folder;
};

TEST_F(RunnerOnABoard, RunsTheVariantThatHasTheFilesShape) {
  EXPECT_EQ(runner("run model.tar --input x.npy --output-dir a/b --threads 2").output,
            "a/b/output_0.npy: \"y\" float32[1, 100]\n");
  EXPECT_EQ(content("a/b/output_0.npy"),
            npy_of(ElementType::Float32, {1, kElements}, sample_output()));
  folder.write("wide=.npy", npy_of(ElementType::Float64, {2, 5}, std::vector<double>(10, 1)));
  EXPECT_THAT(runner("run model.tar --input=x=wide=.npy --output-dir=a/b").output,
              HasSubstr("from float64 to float32"));
  EXPECT_EQ(
      content("a/b/output_0.npy"),
      npy_of(ElementType::Float32, {2, 5}, std::vector<float>{-2, -1, 0, 1, 2, 3, 4, 5, 6, 7}));
}

TEST_F(RunnerOnABoard, Benchmarks) {
  EXPECT_THAT(runner("bench model.tar --seconds 1ms --threads 2 --json").output,
              ContainsRegex(R"(^\{"median_ms": [0-9.]+, .*"threads": 2, "timing": "measured"\})"));
  EXPECT_THAT(runner("bench --seconds 0.001 model.tar").output,
              ContainsRegex("^median .* ms, fastest"));
}

TEST_F(RunnerOnABoard, ExplainsWrongCallsAndFilesAndWritesNothing) {
  folder.write("small.npy", npy_of(ElementType::Float32, {1}, std::vector<float>{1}));
  const std::tuple<const char*, int, const char*> cases[] = {
      {"run model.tar --input x.npy", 2, "needs --output-dir"},
      {"bench", 2, "name the compiled model"},
      {"bnech model.tar", 2, "no command \"bnech\""},
      {"bench model.tar x.npy", 2, "one argument too many"},
      {"bench model.tar --input x.npy", 2, "does not belong here"},
      {"bench model.tar --seconds 0", 2, "a time above zero"},
      {"bench model.tar --threads 0", 2, "1 or more"},
      {"--gpu first", 2, "0 or more"},
      {"--gpu", 2, "needs a value"},
      {"bench absent.tar", 1, "absent.tar: No such file"},
      {"bench model.tar --seconds 1ms >/dev/full", 1, "cannot write to stdout"},
      {"run model.tar --output-dir out --input x.npy x.npy", 1, "needs 1 --input, not 2"},
      {"run model.tar --output-dir out --input z=x.npy", 1, "no input \"z\""},
      {"run model.tar --output-dir out --input absent.npy", 1, "cannot read absent.npy"},
      {"run model.tar --output-dir out --input model.tar", 1, "not a .npy file"},
      {"run model.tar --output-dir out --input small.npy", 1, "float32[1, 100] or float32[2, 5]"},
      {"run model.tar --output-dir x.npy --input x.npy", 1, "Not a directory"}};
  for (const auto& [arguments, status, complaint] : cases) {
    const CommandResult result = runner(arguments);
    EXPECT_EQ(result.status, status) << arguments;
    EXPECT_THAT(result.output, HasSubstr(complaint));
  }
  EXPECT_FALSE(std::filesystem::exists(folder.path("out")));
}

}  // namespace
}  // namespace onnxc::runtime::test

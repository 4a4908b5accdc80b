// The OpenCL route as users meet it, on the mock that makes PoCL act like a Mali's drivers.

#include <gmock/gmock.h>

#include "support/shell_words.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// The mock's settings for an RK3588 as Mesa 25 presents it.
constexpr const char* kPanfrost =
    "MOCK_NAME='Mali-G610 (Panfrost)' MOCK_UNITS=4 MOCK_GROUP=256 MOCK_REFUSE_PROFILING=1 "
    "MOCK_EXTENSIONS=cl_khr_integer_dot_product";

class MaliBoard : public testing::Test {
 protected:
  MaliBoard() { std::filesystem::copy(bundled("conv5x5.onnx"), workspace / "conv.onnx"); }

  /// Runs onnxc on a machine whose driver is the mock with `settings`.
  Outcome on(const std::string& settings, const std::string& words) const {
    const std::string mock = to_shell_line(
        {"env", "ONNXC_OPENCL_LIBRARY=" BUILD_FOLDER "/tests/runtime/libopencl_mock.so",
         "POCL_CACHE_DIR=" BUILD_FOLDER "/pocl-cache", "ONNXC_OPENCL_CACHE=off"});
    return workspace.shell(mock + " " + settings + " onnxc " + words);
  }

  /// Tunes briefly for the board's name, and returns what onnxc said.
  std::string tune_on(const std::string& settings) const {
    const Outcome outcome =
        on(settings, "conv.onnx --target rk3588 --tune --tune-time 0.1s -o tuned.tar");
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.errors;
  }

  /// Whether a build for `target` with no device gives the bytes of the latest `tune_on`.
  bool is_found_again_as(const std::string& target) const {
    return workspace.shell("onnxc conv.onnx --target " + target + " && cmp conv.tar tuned.tar")
               .status == 0;
  }

  std::string log() const { return workspace.read("onnxc-tuning/mali.jsonl"); }

  Workspace workspace;
};

TEST_F(MaliBoard, IsTunedAndProfiledThoughItsDriverRefusesAProfilingQueue) {
  const Outcome tuned = on(kPanfrost, "conv.onnx --target mali --tune --tune-time 0.1s");
  ASSERT_EQ(tuned.status, 0) << tuned.errors;
  EXPECT_THAT(log(), AllOf(HasSubstr(R"("record":"choice")"), HasSubstr("measured"),
                           Not(HasSubstr("failure"))));
  const Outcome profiled = on(kPanfrost, "profile conv.tar --seconds 0.1 --json");
  EXPECT_EQ(profiled.status, 0) << profiled.errors;
  EXPECT_THAT(profiled.output, testing::ContainsRegex(R"("clock": ?"wall")"));
}

TEST_F(MaliBoard, ItsTwoDriversShareNoRecordsAndEachIsFoundAgainUnplugged) {
  EXPECT_THAT(tune_on(kPanfrost), HasSubstr("target mali:g610-mesa (from the device)"));
  for (const std::string target : {"rk3588", "mali", "mali:g610", "mali:g610-mesa"})
    EXPECT_TRUE(is_found_again_as(target)) << target;
  std::filesystem::rename(workspace / "tuned.tar", workspace / "mesa.tar");

  const std::string arm = "MOCK_NAME='Mali-G610 r0p0' MOCK_UNITS=4";
  EXPECT_THAT(on(arm, "conv.onnx --target mali:g610-mesa --tune --device local").errors,
              HasSubstr("use --target mali:g610\n"));
  EXPECT_THAT(tune_on(arm),
              AllOf(HasSubstr("target mali:g610 (from the device)"), Not(HasSubstr("resuming"))));
  EXPECT_TRUE(is_found_again_as("rk3588"));
  EXPECT_THAT(workspace.shell("onnxc conv.onnx --target rk3588").errors,
              HasSubstr("for Mesa's, use --target mali:g610-mesa"));
  EXPECT_EQ(
      workspace.shell("onnxc conv.onnx --target mali:g610-mesa && cmp conv.tar mesa.tar").status,
      0);
}

TEST_F(MaliBoard, ANewDriversLimitsWinAndAreFoundAgainUnplugged) {
  tune_on(kPanfrost);
  tune_on(std::string(kPanfrost) + " MOCK_GROUP=512 MOCK_EXTENSIONS=cl_khr_fp16");
  EXPECT_THAT(workspace.shell("tar xOf tuned.tar graph.json").output,
              AllOf(HasSubstr(R"(threads_per_block\":512)"), HasSubstr("cl_khr_fp16")));
  EXPECT_TRUE(is_found_again_as("rk3588"));
  tune_on(kPanfrost);
  EXPECT_TRUE(is_found_again_as("mali"));
}

TEST_F(MaliBoard, ADriverThatRunsKernelsButCannotTimeThemStopsTuningBeforeAnyTrial) {
  const Outcome outcome = on("MOCK_REFUSE_TIMED_LAUNCHES=1", "conv.onnx --target mali --tune");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("cannot time a tiny test kernel"));
  EXPECT_THAT(workspace.files(), testing::ElementsAre("conv.onnx"));
}

TEST_F(MaliBoard, ADriversPassingFailureIsNoConfigsRefusal) {
  // The tiny kernel takes three queues, and the first trial asks for the next.
  const Outcome outcome =
      on(std::string(kPanfrost) + " MOCK_REFUSE_PROFILING= MOCK_FAILING_QUEUE=4",
         "conv.onnx --target mali --tune --tune-time 0.1s");
  EXPECT_THAT(log(), AllOf(HasSubstr("cannot create an OpenCL queue"),
                           HasSubstr(R"("cause":"device lost")"), Not(HasSubstr("refusal"))))
      << outcome.errors;
}

}  // namespace
}  // namespace onnxc::test

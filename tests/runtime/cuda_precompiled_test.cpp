// The machine code that is stored beside a CUDA artifact.

#include <sys/stat.h>
#include <unistd.h>

#include "runtime/executor.h"
#include "runtime/support/memory.h"
#include "tests/runtime/cuda_api_fixture.h"

namespace onnxc::runtime::test {
namespace {

/// The sample as a file, and the code that the runner stores beside it.
class Precompiled : public Cuda {
 protected:
  CommandResult precompile(const std::string& settings = "") const {
    return folder.run(settings + " LD_LIBRARY_PATH=" + to_shell_word(SIMULATOR_FOLDER) + " " +
                      to_shell_word(RUNNER_PATH) + " precompile model.tar");
  }

  onnxc_status load_on(const char* device, const char* failure) {
    pose(device, failure);
    return onnxc_module_load_file(path.c_str(), nullptr, &module);
  }

  void expect_to_run_on(const char* device, const char* failure) {
    ASSERT_EQ(load_on(device, failure), ONNXC_OK) << onnxc_last_error();
    create_and_bind(0);
    expect_sample_result();
  }

  void expect_ptx_to_serve_on(const char* device) {
    expect_failure(load_on(device, "jit"), ONNXC_UNSUPPORTED, "ptxjitcompiler");
    expect_to_run_on(device, "");
  }

  std::string path = folder.write("model.tar", tar_of(cuda_artifact()));
  std::string code_path = path + ".onnxc-cubin";
};

TEST_F(Precompiled, CodeLoadsWithoutTheDriversCompiler) {
  expect_ptx_to_serve_on("jetson-nano");
  EXPECT_THAT(precompile().output, HasSubstr("model.tar.onnxc-cubin"));
  expect_to_run_on("jetson-nano", "jit");
  EXPECT_EQ(precompile().status, 0);  // Its driver cannot compile either, and has no need to.

  std::filesystem::create_symlink(path, folder.path("link"));
  path = folder.path("link");
  expect_to_run_on("jetson-nano", "jit");
}

TEST_F(Precompiled, CodeHasTheKernelThatReportsChecks) {
  folder.write("model.tar", tar_of(with_checks(cuda_artifact())));
  ASSERT_EQ(precompile().status, 0);
  ASSERT_EQ(load_on("jetson-nano", "jit"), ONNXC_OK) << onnxc_last_error();
  expect_findings_to_fail_a_run();
}

TEST_F(Precompiled, CodeOfOtherPtxIsNotUsed) {
  folder.write("model.tar", tar_of(with_ptx("mul.rn.f32", "add.rn.f32")));
  ASSERT_EQ(precompile().status, 0);
  folder.write("model.tar", tar_of(cuda_artifact()));
  expect_ptx_to_serve_on("jetson-nano");
  ASSERT_EQ(precompile().status, 0);
  expect_to_run_on("jetson-nano", "jit");
}

TEST_F(Precompiled, CodeOfAnotherGpuOrDriverIsNotUsed) {
  ASSERT_EQ(precompile().status, 0);
  expect_ptx_to_serve_on("jetson-tx2");
  std::string file = read_system_file(code_path);
  file.replace(file.find("driver 10020"), 12, "driver 10010");
  folder.write("model.tar.onnxc-cubin", file);
  expect_ptx_to_serve_on("jetson-nano");
}

TEST_F(Precompiled, CodeThatIsDamagedIsNotUsed) {
  ASSERT_EQ(precompile().status, 0);
  const Bytes bytes = read_file(code_path);
  const std::string whole(bytes.begin(), bytes.end());
  std::string altered = whole;  // The driver would take this one, and give a wrong result.
  altered.replace(altered.find("mul.rn.f32"), 3, "add");
  for (const std::string& file :
       {altered, whole.substr(0, whole.size() / 2), whole.substr(0, 5), std::string()}) {
    folder.write("model.tar.onnxc-cubin", file);
    expect_ptx_to_serve_on("jetson-nano");
  }
  std::filesystem::remove(code_path);
  std::filesystem::create_directory(code_path);
  expect_ptx_to_serve_on("jetson-nano");
}

TEST_F(Precompiled, CodeThatTheDriverRefusesGivesWayToThePtx) {
  ASSERT_EQ(precompile().status, 0);
  for (const std::string refusal : {"cubin", "cubin-kernels"}) {
    expect_to_run_on("jetson-nano", refusal.c_str());
    EXPECT_EQ(load_on("jetson-nano", (refusal + ",jit").c_str()), ONNXC_UNSUPPORTED);
  }
}

TEST_F(Precompiled, CodeIsAsPrivateAsItsArtifactAndNoStrangersIsUsed) {
  ASSERT_EQ(chmod(path.c_str(), 0640), 0);
  ASSERT_EQ(precompile().status, 0);
  EXPECT_EQ(folder.run("stat -c %a model.tar.onnxc-cubin").output, "640\n");
  if (chown(code_path.c_str(), 4321, 4321) != 0) return;  // Only root can give a file away.
  expect_ptx_to_serve_on("jetson-nano");
  ASSERT_EQ(chown(path.c_str(), 4321, 4321), 0);
  expect_to_run_on("jetson-nano", "jit");
}

TEST_F(Precompiled, NothingIsWrittenThatWouldNotLoad) {
  EXPECT_THAT(precompile("ONNXC_CUDA_SIM_FAIL=cubin").output, HasSubstr("does not load"));
  EXPECT_THAT(precompile("ONNXC_CUDA_SIM_FAIL=linker").output, HasSubstr("linker"));
  folder.write("model.tar", tar_of(with_ptx("mul.rn", "frobnicate")));
  EXPECT_THAT(precompile().output, AllOf(HasSubstr("The driver's log"), HasSubstr("frobnicate")));
  folder.write("model.tar", tar_of(sample_artifact()));
  EXPECT_THAT(precompile().output, HasSubstr("only one for CUDA"));
  EXPECT_FALSE(std::filesystem::exists(code_path));
}

}  // namespace
}  // namespace onnxc::runtime::test

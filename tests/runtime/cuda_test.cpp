// Finding the CUDA driver, loading and running on it, and its failures.

#include <sys/stat.h>
#include <unistd.h>
#include <bit>
#include <thread>

#include "runtime/executor.h"
#include "runtime/support/memory.h"
#include "tests/runtime/cuda_api_fixture.h"

namespace onnxc::runtime::test {
namespace {

TEST_F(Cuda, RunsAsAGraphOnOldAndNewGpus) {
  for (const char* device : {"titan-x", "jetson-nano", "jetson-xavier-nx", "h100"}) {
    pose(device);
    start();
    onnxc_module_release(std::exchange(module, nullptr));
    expect_sample_result();
    input[1] = 5;
    ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK);
    EXPECT_EQ(output[1], 7);
    input = sample_input();
    ASSERT_EQ(onnxc_executor_bind_input(executor, 0, input.data(), kTensorBytes), ONNXC_OK);
    expect_sample_result();
    EXPECT_EQ(launches(), "gggggg") << device;
    void* current = this;
    EXPECT_EQ(call_simulator("cuCtxGetCurrent", &current), 0);
    EXPECT_EQ(current, nullptr);
  }
}

TEST_F(Cuda, LaunchesPlainlyWhereGraphsFail) {
  pose("jetson-nano", "graphs");
  start();
  expect_sample_result();
  expect_sample_result();
  EXPECT_EQ(launches(), "pppp");
}

// A capture would fail cudaDeviceSynchronize in the caller's other threads.
TEST_F(Cuda, MakesGraphsWithoutCapturingAStream) {
  pose("jetson-nano", "capture");
  start();
  expect_sample_result();
  EXPECT_EQ(launches(), "gg");
}

TEST_F(Cuda, SkipsEmptyTensorsAndGrids) {
  Artifact artifact = cuda_artifact();
  Variant& variant = artifact.manifest.variants[0];
  variant.inputs.push_back({"none", ElementType::Float32, {0}});
  variant.outputs.push_back({"nothing", ElementType::Float32, {0}});
  variant.launches.push_back(variant.launches[0]);
  variant.launches.back().grid[1] = 0;
  start(artifact);
  expect_sample_result();
  EXPECT_EQ(launches(), "gg");
}

TEST_F(Cuda, SharesAModuleBetweenThreads) {
  ASSERT_EQ(load(cuda_artifact()), ONNXC_OK);
  std::vector<std::jthread> threads(6);
  for (int i = 0; i < 6; ++i) {
    threads[i] = std::jthread([this, i] {
      const std::vector<float> own_input(kElements, i);
      std::vector<float> result(kElements);
      for (int life = 0; life < 10; ++life) {
        onnxc_executor* own = nullptr;
        ASSERT_EQ(onnxc_executor_create(module, nullptr, &own), ONNXC_OK) << onnxc_last_error();
        onnxc_executor_bind_input(own, 0, own_input.data(), kTensorBytes);
        onnxc_executor_bind_output(own, 0, result.data(), kTensorBytes);
        EXPECT_EQ(onnxc_executor_run(own), ONNXC_OK) << onnxc_last_error();
        EXPECT_EQ(result.back(), i * 100 - 3);
        std::thread(onnxc_executor_release, own).join();
      }
    });
  }
  threads.clear();
  EXPECT_EQ(launches(), std::string(120, 'g'));
}

TEST_F(Cuda, NamesBothSidesWhenTheGpuDoesNotSuit) {
  Artifact artifact = cuda_artifact();
  artifact.manifest.device.architecture = "sm_62";
  expect_failure(load(artifact), ONNXC_UNSUPPORTED,
                 "sm_62 or later, but 'onnxc simulator: Jetson Nano' is sm_53");
  pose("jetson-tx2");
  EXPECT_EQ(load(artifact), ONNXC_OK);
  for (const std::string unknown : {"sm_90a", "", "gfx90"}) {
    artifact.manifest.device.architecture = unknown;
    expect_failure(load(artifact), ONNXC_UNSUPPORTED, "needs '" + unknown + "'");
  }
  artifact.manifest.device = {"cuda", "sm_52", {"teleport"}};
  expect_failure(load(artifact), ONNXC_UNSUPPORTED, "needs 'teleport'");

  const Bytes tar = tar_of(cuda_artifact());
  const onnxc_module_options options = {sizeof options, 0, 1};
  expect_misuse(onnxc_module_load_memory(tar.data(), tar.size(), &options, &module),
                "no CUDA device 1: this machine has 1");
}

TEST_F(Cuda, ExplainsWhyPtxDidNotCompile) {
  for (const auto& [device, cuda] :
       {std::pair("jetson-nano", "10.2"), {"jetson-xavier-nx", "11.4"}}) {
    pose(device);
    expect_failure(load(with_ptx(".version 6.0", ".version 7.8")), ONNXC_UNSUPPORTED,
                   std::string("PTX 7.8 with a driver for CUDA ") + cuda);
    EXPECT_THAT(onnxc_last_error(),
                AllOf(HasSubstr("update NVIDIA's driver"), HasSubstr("Unsupported .version")));
  }
  expect_failure(load(with_ptx("mul.rn", "frobnicate")), ONNXC_INVALID_ARTIFACT, "frobnicate");
  expect_failure(load(with_ptx("multiply", "other")), ONNXC_INVALID_ARTIFACT,
                 "no kernel 'multiply'");
  pose("jetson-nano", "jit");
  expect_failure(load(cuda_artifact()), ONNXC_UNSUPPORTED, "libnvidia-ptxjitcompiler.so.1");
}

TEST_F(Cuda, RefusesBlocksThatDoNotFitWhenLoading) {
  const Artifact wide = with_launch(0, [](Launch& launch) { launch.block = {32, 32, 1}; });
  expect_failure(load(wide), ONNXC_UNSUPPORTED, "'multiply' with 1024 threads a block");
  EXPECT_THAT(onnxc_last_error(), HasSubstr("allows 512"));
  for (const uint64_t bytes : {uint64_t{49} << 10, uint64_t{1} << 32}) {
    expect_failure(load(with_launch(0, [&](Launch& launch) { launch.shared_bytes = bytes; })),
                   ONNXC_UNSUPPORTED, "shared memory");
  }
  EXPECT_EQ(load(with_launch(0, [](Launch& launch) { launch.shared_bytes = 48 << 10; })), ONNXC_OK);
  pose("h100");
  EXPECT_EQ(load(wide), ONNXC_OK);
}

TEST_F(Cuda, NamesTheKernelOfARefusedLaunchAndCarriesOn) {
  start(with_launch(1, [](Launch& launch) { launch.grid[1] = 65536; }));
  expect_failure(onnxc_executor_run(executor), ONNXC_DEVICE_ERROR, "launch kernel 'add_integer'");
  start();
  expect_sample_result();
}

// Loading leaves no way to provoke 701, and the watchdog would take long.
TEST_F(Cuda, HasRemediesForTheRegisterLimitAndTheWatchdog) {
  const Error refused = cuda::failure(cuda::Status::LaunchOutOfResources, "launch");
  EXPECT_EQ(refused.kind(), ErrorKind::Unsupported);
  EXPECT_THAT(refused.what(), AllOf(HasSubstr("CUDA error 701"), HasSubstr("--target")));
  const Error timed_out = cuda::failure(cuda::Status::LaunchTimeout, "run");
  EXPECT_EQ(timed_out.kind(), ErrorKind::DeviceLost);
  EXPECT_THAT(timed_out.what(), HasSubstr("watchdog"));
}

// The tuner starts a new runner only after this kind.
TEST_F(Cuda, TakesEveryErrorThatOutlastsTheCallForALostDevice) {
  for (const int status : {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
    EXPECT_EQ(cuda::failure(cuda::Status{status}, "run").kind(), ErrorKind::DeviceLost) << status;
}

TEST_F(Cuda, HasRemediesForHowAMachineIsSetUp) {
  const std::pair<int, const char*> remedies[] = {{46, "compute mode"},
                                                  {223, "CUDA_DISABLE_PTX_JIT"},
                                                  {709, "cudaDeviceReset"},
                                                  {804, "cuda-compat"}};
  for (const auto& [status, remedy] : remedies)
    EXPECT_THAT(cuda::failure(cuda::Status{status}, "start").what(), HasSubstr(remedy));
}

TEST_F(Cuda, TellsAForkedChildWhyItCannotRun) {
  start();
  const auto in_child = [&] {
    const bool refused = onnxc_executor_run(executor) == ONNXC_DEVICE_ERROR &&
                         load(cuda_artifact()) == ONNXC_DEVICE_ERROR;
    std::fputs(onnxc_last_error(), stderr);
    _exit(refused ? 0 : 1);
  };
  EXPECT_EXIT(in_child(), ::testing::ExitedWithCode(0), "does not survive a fork");
  expect_sample_result();
}

TEST_F(Cuda, RefusesTheMemoryOfAnotherGpu) {
  pose("h100", "peer");
  start();
  const cuda::Context context(0);
  const cuda::ContextScope scope(context);
  const cuda::OwnedMemory memory = cuda::allocate(context, kTensorBytes, "the test");
  expect_misuse(onnxc_executor_bind_device_input(executor, 0, std::bit_cast<void*>(memory.get()),
                                                 kTensorBytes),
                "not 400 bytes of the GPU's memory");
}

TEST_F(Cuda, SaysWhatItHadNoMemoryFor) {
  Artifact artifact = cuda_artifact();
  artifact.manifest.variants[0].arena_bytes[0] = uint64_t{5} << 30;
  ASSERT_EQ(load(artifact), ONNXC_OK);
  expect_failure(create(0), ONNXC_OUT_OF_MEMORY, "5368709120 bytes on the GPU for an arena");
  pose("jetson-nano", "memory");
  expect_failure(load(artifact), ONNXC_OUT_OF_MEMORY, "400 bytes on the GPU for the weights");
}

TEST_F(Cuda, ReportsALostDeviceAndStillReleases) {
  const auto fault = [&] {
    start(faulting_artifact());
    const bool lost = onnxc_executor_run(executor) == ONNXC_DEVICE_LOST &&
                      onnxc_executor_run(executor) == ONNXC_DEVICE_LOST;
    std::fputs(onnxc_last_error(), stderr);
    release();
    _exit(lost ? 0 : 1);
  };
  EXPECT_EXIT(fault(), ::testing::ExitedWithCode(0), "until the process restarts");
}

/// What a C program says of a libcuda that was built from `source` with the further `flags`.
std::string complaint_about_library(const Folder& folder, const std::string& source,
                                    const std::string& flags) {
  folder.write("library.c", source);
  folder.write("model.tar", tar_of(cuda_artifact()));
  EXPECT_EQ(folder.run(to_shell_word(C_COMPILER) + " -shared -fPIC library.c " + flags).status, 0);
  return folder.run("LD_LIBRARY_PATH=. " + to_shell_word(EXAMPLE_PATH) + " model.tar").output;
}

TEST(CudaLibrary, TakesAnOldToolkitsStubForNoDriver) {
#define FAILING(member, symbol, ...) "int " #symbol "() { return -1; }\n"
  EXPECT_THAT(
      complaint_about_library(Folder(), ONNXC_CUDA_CORE_FUNCTIONS(FAILING), "-o libcuda.so.1"),
      HasSubstr("only the Toolkit's stub"));
}

TEST(CudaLibrary, SaysWhyOneUnderAnotherNameDoesNotLoad) {
  const Folder folder;
  const std::string complaint = complaint_about_library(
      folder, "extern int from_nvrm; int cuInit() { return from_nvrm; }", "-o libcuda.so.1.1");
  if (folder.run("/sbin/ldconfig -p | grep libcuda.so").status == 0)
    GTEST_SKIP() << "this machine has a libcuda, which a test cannot hide";
  EXPECT_THAT(complaint, AllOf(HasSubstr("libcuda.so.1.1"), HasSubstr("from_nvrm")));
}

}  // namespace
}  // namespace onnxc::runtime::test

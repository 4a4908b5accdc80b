// The CUDA route as users meet it: with no GPU, with the stand-in for one, and through ptxas.

#include <gmock/gmock.h>

#include "backends/module.h"
#include "backends/templates.h"
#include "driver/artifact/build_artifact.h"
#include "targets/cuda_targets.h"
#include "targets/presets.h"

#include "frontend/import.h"
#include "support/shell_words.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"
#include "tuner/ptxas.h"
#include "tuner/task_bench.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Cuda : public testing::Test {
 protected:
  /// Compiles a bundled model on a machine whose GPU is the stand-in for `board`.
  Outcome compile_on(const std::string& board, const std::string& flags) const {
    return workspace.shell(with_simulated_gpu(board) + " onnxc " +
                           to_shell_line({bundled("conv5x5.onnx")}) + " " + flags);
  }

  Workspace workspace;
};

TEST_F(Cuda, WithoutAGpuTuningSaysSoFirstAndStillWritesAWorkingArtifact) {
  const Outcome outcome = compile_on("none", "--target cuda --tune");
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_THAT(outcome.errors, AllOf(StartsWith("note: no GPU"), HasSubstr("--device"),
                                    Not(HasSubstr("GFLOPS")), Not(HasSubstr("fallback"))));
  EXPECT_THAT(workspace.read("onnxc-tuning/cuda.jsonl"),
              AllOf(HasSubstr("estimated"), Not(HasSubstr("measured"))));
  EXPECT_EQ(workspace.shell("tar tf conv5x5.tar | sort").output,
            "graph.json\nmodule.ptx\nweights.bin\n");
  for (const std::string board : {"jetson-nano", "h100"})
    EXPECT_THAT(
        workspace
            .onnxc({"bench", "conv5x5.tar", "--seconds", "0.01", "--device", simulated_gpu(board)})
            .output,
        HasSubstr("(simulated)"));
}

TEST_F(Cuda, WhatWasTunedOnAGpuIsFoundWithoutIt) {
  ASSERT_EQ(compile_on("none", "--target cuda --tune").status, 0);
  const Outcome tuned =
      compile_on("jetson-tx2", "--target cuda --tune --tune-time 2s -o tuned.tar");
  EXPECT_THAT(tuned.errors, AllOf(HasSubstr("target cuda:sm_62 (from the device)"),
                                  HasSubstr("(simulated)"), Not(HasSubstr("failed"))));
  EXPECT_THAT(workspace.read("onnxc-tuning/cuda.jsonl"),
              AllOf(HasSubstr("simulated"), Not(HasSubstr("measured"))));
  EXPECT_THAT(compile_on("none", "--target cuda -o again.tar").errors,
              AllOf(HasSubstr("target cuda:sm_62"), Not(HasSubstr("warning"))));
  EXPECT_EQ(workspace.shell("cmp tuned.tar again.tar").status, 0);
}

TEST_F(Cuda, OneGpusTimesAreNeverLoggedAsAnothers) {
  EXPECT_THAT(compile_on("h100", "--target jetson-nano --tune").errors,
              StartsWith("note: no GPU for the target jetson-nano"));
  EXPECT_THAT(workspace.read("onnxc-tuning/cuda.jsonl"), Not(HasSubstr("simulated")));
  const Outcome refused = compile_on("h100", "--target jetson-nano --tune --device local");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, HasSubstr("use --target cuda:sm_90"));
  EXPECT_EQ(compile_on("none", "--target cuda --tune --device local").status, 1);
  // These GPUs would run the target's PTX.
  EXPECT_EQ(compile_on("h100", "--target rtx-5090 --tune --device local").status, 1);
  EXPECT_EQ(compile_on("t4", "--target gtx-1660 --tune --device local").status, 1);
}

TEST(CudaTargets, NameAnyGpuFromMaxwellOn) {
  EXPECT_EQ(find_target("jetson-nano")->name(), "cuda:sm_53");
  EXPECT_EQ(find_target("aarch64:jetson-nano")->name(), "aarch64:cortex-a57");
  EXPECT_EQ(cuda_target(75, 68)->name(), "cuda:sm_75x68");
  EXPECT_EQ(find_target("cuda:sm_75x68")->cores, 68);
  EXPECT_EQ(find_target("cuda:sm_120")->gpu->compute_capability, 90);
  for (const char* wrong :
       {"cuda:sm_35", "cuda:sm_", "cuda:sm_75x", "cuda:sm_75y2", "cuda:sm_620", "cuda:sm_63"})
    EXPECT_FALSE(find_target(wrong)) << wrong;
}

TEST(CudaTargets, CardsHaveTheirOwnMemoryAndLimits) {
  const auto bandwidth = [](const char* name) {
    return find_target(name)->gpu->gigabytes_per_second;
  };
  EXPECT_EQ(find_target("rtx-5090")->name(), "cuda:sm_120x170");
  EXPECT_EQ(bandwidth("cuda:sm_120x170"), 1792);
  EXPECT_EQ(bandwidth("cuda:sm_120x188"), 1792);
  EXPECT_EQ(bandwidth("cuda:sm_89x128"), 1008);
  EXPECT_EQ(bandwidth("cuda:sm_89x12"), bandwidth("rtx-4060") / 2);
  EXPECT_EQ(bandwidth("jetson-agx-orin"), 204.8);
  EXPECT_EQ(find_target("cuda:sm_120x20")->gpu->threads_per_core, 1536);
  // Logs hold these names.
  EXPECT_EQ(cuda_target(120, 132)->name(), "cuda:sm_120");
  EXPECT_EQ(cuda_target(87, 8)->name(), find_target("jetson-orin-nx")->name());
  EXPECT_EQ(cuda_target(72, 8)->name(), find_target("jetson-agx-xavier")->name());
}

TEST_F(Cuda, OnlyTuringCardsWithTensorCoresGetMma) {
  for (const auto& [target, has_mma] :
       {std::pair("gtx-1660", false), {"cuda:sm_75x16", false}, {"rtx-2060", true}}) {
    const Outcome outcome = workspace.onnxc(
        {bundled("tiny/fire_op17.onnx"), "--target", target, "--precision", "fp16", "-o", "m.tar"});
    ASSERT_EQ(outcome.status, 0) << outcome.errors;
    EXPECT_EQ(count_of(workspace.shell("tar xOf m.tar module.ptx").output, "mma.sync") > 0, has_mma)
        << target;
  }
}

TEST(CudaTargets, OldGpusGetPtxThatTheirLastDriverTakes) {
  for (const Preset& preset : presets()) {
    if (preset.target.backend() != Backend::Cuda || preset.target.gpu->compute_capability > 75)
      continue;
    const std::vector<uint8_t> ptx = compile_module({}, preset.target).bytes;
    EXPECT_THAT(std::string(ptx.begin(), ptx.end()),
                testing::ContainsRegex(R"(\.version 6\.[0-5])"));
  }
}

class Assembler : public testing::TestWithParam<const char*> {};

TEST_P(Assembler, TakesDefaultConfigsWithoutSpillsAndWithinTheRegisterLimit) {
  if (!std::filesystem::exists(PTXAS_PATH) && may_skip()) GTEST_SKIP() << "ONNXC_PTXAS is not set";
  const Target target = *find_target(GetParam());
  const Ptxas ptxas(PTXAS_PATH, target);
  for (const std::string model : {"squeezenet1_1.onnx", "tiny/inverted_op13.onnx"}) {
    const TaskGraph program = to_tasks(import_onnx(bundled(model), {}), target);
    std::vector<LoweredTask> lowered;
    for (const Workload& workload : find_workloads(program, target, 1))
      lowered.push_back(lower(*workload.task, target, workload.fallback().config,
                              fmt::format("kernel{}", lowered.size())));
    std::vector<const Kernel*> kernels;
    for (const LoweredTask& task : lowered)
      std::ranges::copy(task.kernels(), std::back_inserter(kernels));

    const std::vector<KernelResources> resources = ptxas.assemble(kernels);
    for (size_t i = 0; i < kernels.size(); ++i) {
      EXPECT_EQ(resources[i].spilled_bytes, 0) << model << " " << kernels[i]->name;
      EXPECT_GT(resources[i].registers, 0);
      EXPECT_LE(resources[i].registers * element_count(kernels[i]->block),
                target.gpu->registers_per_block);
    }
  }
}

/// The Nano has the tightest limits. ONNXC_TEST_CASES asks for a larger sample.
TEST(Candidates, AssembleAndLaunchOnTheSmallestAndLargestGpu) {
  if (!std::filesystem::exists(PTXAS_PATH) && may_skip()) GTEST_SKIP() << "ONNXC_PTXAS is not set";
  for (const std::string board : {"jetson-nano", "h100"}) {
    const Target target = *find_target(board);
    const TaskGraph program = to_tasks(import_onnx(bundled("squeezenet1_1.onnx"), {}), target);
    const std::vector<Workload> workloads = find_workloads(program, target, 1);
    Device device(address_of(simulated_gpu(board)));
    Random random(1);
    for (unsigned sample = 0; sample < case_count(); ++sample) {
      const Workload& workload = workloads[random.between(0, std::ssize(workloads) - 1)];
      const Config config = random.pick(workload.candidates).config;
      SCOPED_TRACE(board + ": " + describe(*workload.task) + " with " + to_string(config));
      const LoweredTask lowered = lower(*workload.task, target, config, "candidate");
      const std::vector<KernelResources> resources =
          Ptxas(PTXAS_PATH, target).assemble(lowered.kernels());
      for (size_t i = 0; i < resources.size(); ++i)
        EXPECT_LE(resources[i].registers * element_count(lowered.launches[i].kernel.block),
                  target.gpu->registers_per_block);
      const TestProblem problem(*workload.task);
      const auto built =
          std::make_shared<runtime::Artifact>(build_task_artifact(problem.task(), config, target));
      EXPECT_NO_THROW(TaskBench(problem, device, {Backend::Cuda}).check_output({config, built}));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(For, Assembler,
                         testing::Values("cuda", "jetson-nano", "jetson-tx2", "jetson-xavier-nx",
                                         "jetson-orin-nano", "gtx-1080ti", "titan-x", "t4", "a100",
                                         "h100"));

}  // namespace
}  // namespace onnxc::test

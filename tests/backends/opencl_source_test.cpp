// What a GPU driver's optimiser may make of our OpenCL C, which clang stands in for.

#include <gmock/gmock.h>

#include "backends/opencl/opencl_module.h"
#include "backends/presets.h"
#include "ir/kernel_builder.h"
#include "tests/support/machines.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

/// Each thread takes over its neighbour's value, twice.
Kernel passing_values_on() {
  constexpr int64_t kThreads = 8;
  KernelBuilder b;
  b.parallel({1}, kThreads);
  const BufferId state =
      b.add_buffer({"state", ElementType::Float32, kThreads + 1, MemorySpace::Argument, true});
  for (int round = 0; round < 2; ++round) {
    const Expr neighbours = b.load(state, b.thread_index() + 1);
    b.barrier();
    b.store(state, b.thread_index(), neighbours);
    b.barrier();
  }
  Kernel kernel = b.finish();
  kernel.name = "pass_on";
  return kernel;
}

TEST(OpenClSource, WhatThreadsShareIsLoadedAgainAfterABarrier) {
  const Workspace workspace;
  if (may_skip() && workspace.shell("command -v clang-19").status != 0)
    GTEST_SKIP() << "no clang-19";
  const Kernel kernel = passing_values_on();
  const Module module = opencl::write_module({&kernel}, *find_target("opencl:generic"));
  workspace.write("module.cl", {module.bytes.begin(), module.bytes.end()});
  const Outcome optimised =
      workspace.shell("clang-19 -target spir -cl-std=CL1.1 -O2 -S -emit-llvm -o - module.cl");
  ASSERT_EQ(optimised.status, 0) << optimised.errors;
  EXPECT_EQ(count_of(optimised.output, "load float"), 2) << optimised.output;
  EXPECT_EQ(count_of(optimised.output, "store float"), 2) << optimised.output;
}

}  // namespace
}  // namespace onnxc::test

// What a GPU driver's optimiser may make of our OpenCL C, which clang stands in for.

#include <gmock/gmock.h>

#include "backends/opencl/opencl_module.h"
#include "ir/kernel_builder.h"
#include "targets/presets.h"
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

/// Sums the dot products of a thread's row of bytes with a row of four columns.
Kernel multiplying_bytes() {
  KernelBuilder b;
  b.parallel({1}, 8);
  const BufferId left = b.add_buffer({"left", ElementType::Int8, 8 * 400});
  const BufferId right = b.add_buffer({"right", ElementType::Int8, 1600});
  const BufferId output =
      b.add_buffer({"output", ElementType::Int32, 32, MemorySpace::Argument, true});
  const VariableId sums = b.variable("sums", splat(literal(ElementType::Int32, 0), 4));
  b.loop("step", 100, [&](const Expr& step) {
    const Expr terms = b.load(left, ramp(step * 4 + b.thread_index() * 400, 4));
    b.assign(sums, dot_add(terms, b.load(right, ramp(step * 16, 16)), b.read(sums)));
  });
  b.store(output, ramp(b.thread_index() * 4, 4), b.read(sums));
  Kernel kernel = b.finish();
  kernel.name = "multiply";
  return kernel;
}

std::string source_for_g610(const Kernel& kernel) {
  const Module module = opencl::write_module({&kernel}, *find_target("mali:g610"));
  return {module.bytes.begin(), module.bytes.end()};
}

TEST(OpenClSource, WhatALoopLeavesAloneIsComputedBeforeIt) {
  const std::string source = source_for_g610(multiplying_bytes());
  const size_t loop = source.find("for (int step");
  ASSERT_NE(loop, std::string::npos);
  EXPECT_THAT(source.substr(0, loop), testing::HasSubstr("left_at + convert_uint(thread) * 400u"));
  EXPECT_THAT(source.substr(loop), testing::Not(testing::HasSubstr("400")));
}

TEST(OpenClSource, ShowsMesaNoConstantVectorOfFourLongs) {
  KernelBuilder b;
  b.parallel({1}, 8);
  const BufferId buffer =
      b.add_buffer({"numbers", ElementType::UInt64, 32, MemorySpace::Argument, true});
  const Expr at = ramp(b.thread_index() * 4, 4);
  const Expr numbers = b.load(buffer, at);
  b.store(buffer, at,
          operate(Op::ShiftRight, {numbers + 7, cast(at, ElementType::UInt64) + numbers}));
  Kernel kernel = b.finish();
  kernel.name = "shift";
  const std::string source = source_for_g610(kernel);
  EXPECT_THAT(source, testing::HasSubstr("(ulong4)(HIDDEN(7UL))"));
  EXPECT_THAT(source, testing::HasSubstr("convert_ulong4(HIDDEN("));
  EXPECT_EQ(count_of(source, ">>"), 4);
}

TEST(OpenClSource, TakesTheDotProductThatTheDriverOffers) {
  const Workspace workspace;
  if (may_skip() && workspace.shell("command -v clang-19").status != 0)
    GTEST_SKIP() << "no clang-19";
  workspace.write("module.cl", source_for_g610(multiplying_bytes()));
  const auto calls = [&](const std::string& defines, const std::string& function) {
    const Outcome outcome = workspace.shell(
        "clang-19 -target spir -cl-std=CL1.1 -O0 -w -S -emit-llvm -o - module.cl " + defines);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return count_of(outcome.output, "call spir_func i32 @" + function);
  };
  EXPECT_EQ(calls("-D cl_arm_integer_dot_product_int8", "_Z7arm_dot"), 1);
  EXPECT_EQ(calls("-D cl_khr_integer_dot_product -D __opencl_c_integer_dot_product_input_4x8bit",
                  "_Z3dot"),
            1);
  EXPECT_EQ(calls("", "dot_bytes"), 1);
}

}  // namespace
}  // namespace onnxc::test

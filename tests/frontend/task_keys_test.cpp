// What a model may change without losing its tuning records.

#include <gtest/gtest.h>

#include "driver/pipeline.h"
#include "targets/presets.h"
#include "text_model.h"

namespace onnxc::test {
namespace {

/// A quantised residual block, with the scales and zero points of its three tensors.
std::vector<std::string> keys_of_block(const std::string& calibration, const Target& target) {
  const std::string graph = R"((float[1,16,6,6] x) => (float[] y)
      <int64[4] shape = {16, 16, 1, 1}, float unit = {0.01}, )" +
                            calibration + R"(> {
      bytes = ConstantOfShape<value = int8[1] {3}>(shape)
      w = DequantizeLinear(bytes, unit)
      q0 = QuantizeLinear(x, s0, z0)    a = DequantizeLinear(q0, s0, z0)
      sums = Conv(a, w)
      q1 = QuantizeLinear(sums, s1, z1) b = DequantizeLinear(q1, s1, z1)
      both = Add(a, b)
      q2 = QuantizeLinear(both, s2, z2) y = DequantizeLinear(q2, s2, z2) })";
  StepLog steps;
  const TaskGraph program = optimize(import_text(17, graph), target, steps);
  std::vector<std::string> keys;
  keys.reserve(program.tasks.size());
  for (const Task& task : program.tasks) keys.push_back(task.key());
  return keys;
}

TEST(TaskKeys, SurviveCalibratingAnew) {
  for (const char* name : {"aarch64:cortex-a72", "aarch64:cortex-a76", "x86-64:x86-64-v4-vnni",
                           "cuda:sm_53", "cuda:sm_62", "mali:t860"}) {
    const Target target = find_target(name).value();
    EXPECT_EQ(keys_of_block("float s0 = {0.02}, float s1 = {0.05}, float s2 = {0.09},"
                            "uint8 z0 = {120}, uint8 z1 = {131}, uint8 z2 = {99}",
                            target),
              keys_of_block("float s0 = {0.03}, float s1 = {0.04}, float s2 = {0.07},"
                            "uint8 z0 = {117}, uint8 z1 = {117}, uint8 z2 = {117}",
                            target))
        << name;
  }
}

}  // namespace
}  // namespace onnxc::test

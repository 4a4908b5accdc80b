#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "ir/kernel.h"
#include "ir/tensor.h"

namespace onnxc {

/// Rearranges a constant, at compile time, into the order in which a kernel reads it.
using Packing = std::function<Tensor(const Tensor&)>;

struct InputArgument {
  size_t input = 0;  ///< Its place among the task's inputs.
  Packing pack;      ///< Set only for constants.
};
struct OutputArgument {
  size_t output = 0;  ///< The output's index among the task's outputs.
};
/// Memory that the launches of one task pass to each other.
struct ScratchArgument {
  int64_t offset = 0;  ///< In bytes.
};
using LaunchArgument = std::variant<InputArgument, OutputArgument, ScratchArgument>;

struct KernelLaunch {
  Kernel kernel;
  /// One for each of the kernel's buffers in the Argument space.
  std::vector<LaunchArgument> arguments;
};

/// What a template makes of a task. It holds no weights, so equal tasks share it.
struct LoweredTask {
  std::vector<KernelLaunch> launches;
  int64_t scratch_bytes = 0;

  std::vector<const Kernel*> kernels() const {
    std::vector<const Kernel*> all;
    all.reserve(launches.size());
    for (const KernelLaunch& launch : launches) all.push_back(&launch.kernel);
    return all;
  }
};

}  // namespace onnxc

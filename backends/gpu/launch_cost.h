#pragma once

#include <algorithm>
#include <vector>

#include "backends/kernel_template.h"

namespace onnxc::gpu {

/// What one launch asks of a GPU.
struct LaunchCost {
  int64_t blocks = 1;
  int64_t threads = 1;  ///< Of a block.
  int64_t shared_bytes = 0;
  int64_t registers = 32;  ///< Of a thread.

  // Of one thread.
  double instructions = 0;
  double memory_instructions = 0;  ///< Weighted by time: a quad of global memory is 8.
  /// How often it waits for global memory with nothing else to do, and the instructions that it can
  /// issue meanwhile each time.
  double waits = 1;
  double instructions_in_wait = 0;

  // Of the whole launch.
  double memory_bytes = 0;  ///< Each byte that is touched, once.
  double cache_bytes = 0;   ///< Each byte as often as a block asks for it.
};

/// Whether the launch is within the GPU's limits, with no register spilled.
bool fits(const LaunchCost& launch, const Target& target);

/// The threads of a block for kernels that have no reason to want another number. It fits the GPU
/// however many registers they take.
int64_t usual_block(const Target& target);

/// How many of the launch's threads a core holds at once.
int64_t resident_threads(const LaunchCost& launch, const Target& target);

/// The blocks that a core should hold at once, leaving each thread some registers beyond the guess.
int64_t wanted_resident_blocks(LaunchCost launch, const Target& target);

/// The modelled time of launches in a row. `measured`, if not empty, has what the assembler found
/// for each, which then replaces the guess.
double launch_cycles(std::vector<LaunchCost> launches, const Target& target,
                     std::span<const KernelResources> measured = {});

/// The bytes of all the task's inputs and its output.
double task_bytes(const Task& task);

/// Makes a KernelTemplate of a class like that for `make_template`, but which has, in place of
/// `cycles`:
///
///     std::vector<LaunchCost> costs(const Knobs&) const;   // One for each launch.
///
/// Candidates that do not fit the GPU are dropped, unless none does. That happens only under
/// OpenCL, where such a kernel is slow but still runs.
template <typename T>
KernelTemplate make_gpu_template(std::string_view name, int version) {
  struct Costed : T {
    Costed(const Task& task, const Target& target) : T(task, target), device(target) {}
    std::vector<typename T::Knobs> candidates() const {
      std::vector<typename T::Knobs> all = T::candidates();
      const auto is_too_large = [&](const typename T::Knobs& knobs) {
        return !std::ranges::all_of(T::costs(knobs),
                                    [&](const LaunchCost& launch) { return fits(launch, device); });
      };
      if (device.backend() == Backend::Cuda || !std::ranges::all_of(all, is_too_large))
        std::erase_if(all, is_too_large);
      return all;
    }
    LoweredTask lower(const typename T::Knobs& knobs) const {
      LoweredTask lowered = T::lower(knobs);
      const std::vector<LaunchCost> launches = T::costs(knobs);
      for (size_t i = 0; i < launches.size(); ++i)
        lowered.launches.at(i).kernel.resident_blocks = wanted_resident_blocks(launches[i], device);
      return lowered;
    }
    double cycles(const typename T::Knobs& knobs, int /*threads*/) const {
      return launch_cycles(T::costs(knobs), device);
    }
    const Target& device;
  };
  KernelTemplate result = make_template<Costed>(name, version);
  result.estimate_with = [](const Task& task, const Target& target, const Config& config,
                            std::span<const KernelResources> measured) {
    return launch_cycles(T(task, target).costs(knobs_of<T>(config)), target, measured) /
           (target.gigahertz * 1e9);
  };
  return result;
}

}  // namespace onnxc::gpu

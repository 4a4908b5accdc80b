#pragma once

#include <vector>

#include "backends/common/kernel_template.h"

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
  /// Whether some driver's compiler is known to run out of registers, although they would suffice.
  bool may_spill = false;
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

/// What the modelled time of a launch is made of, if it spills no register.
CostTerms cost_terms(const LaunchCost& launch, const Target& target);

/// The bytes of all the task's inputs and its output.
double task_bytes(const Task& task);

}  // namespace onnxc::gpu

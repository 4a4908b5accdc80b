#pragma once

#include "tests/cuda_sim/global_memory.h"
#include "tests/cuda_sim/statistics.h"

namespace cuda_sim {

/// Runs a launch that has passed `check_launch`, block after block, and throws its first fault.
/// `parameters` is laid out as `kernel.parameters` says.
Statistics run_kernel(const Kernel& kernel, const LaunchShape& shape,
                      const std::vector<uint8_t>& parameters, GlobalMemory& memory);

}  // namespace cuda_sim

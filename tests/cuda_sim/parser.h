#pragma once

#include <string_view>
#include <vector>

#include "tests/cuda_sim/device.h"

namespace cuda_sim {

/// Decodes a module's kernels, or throws the error and the log of the device's JIT compiler.
std::vector<Kernel> parse_module(std::string_view ptx, const Device& device);

}  // namespace cuda_sim

#pragma once

#include "backends/common/module.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc::opencl {

/// Writes the kernels as one OpenCL C 1.1 program. docs/artifact.md states the runtime contract.
Module write_module(const std::vector<const Kernel*>& kernels, const Target& target);

}  // namespace onnxc::opencl

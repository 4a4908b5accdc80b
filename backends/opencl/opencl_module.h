#pragma once

#include "backends/common/module.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc::opencl {

/// The kernels as one program of OpenCL C 1.1. docs/artifact.md has the contract with the runtime.
Module write_module(const std::vector<const Kernel*>& kernels, const Target& target);

}  // namespace onnxc::opencl

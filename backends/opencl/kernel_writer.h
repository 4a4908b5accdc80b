#pragma once

#include <set>
#include <string>

#include "ir/kernel.h"

namespace onnxc::opencl {

struct KernelText {
  std::string text;
  /// Of its buffers and expressions.
  std::set<ElementType> types;
};

/// The kernel as a function of OpenCL C 1.1, which uses the macros of the module's prelude.
KernelText write_kernel(const Kernel& kernel);

}  // namespace onnxc::opencl

#pragma once

#include <string>

#include "ir/kernel.h"

namespace onnxc::opencl {

struct KernelText {
  std::string text;
  bool uses_double = false;
};

/// The kernel as a function of OpenCL C 1.1, which uses the macros of the module's prelude.
KernelText write_kernel(const Kernel& kernel);

}  // namespace onnxc::opencl

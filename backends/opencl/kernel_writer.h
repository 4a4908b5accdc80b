#pragma once

#include <set>
#include <string>

#include "ir/kernel.h"

namespace onnxc::opencl {

struct KernelText {
  std::string text;
  /// The kernel's buffers and expressions use these types.
  std::set<ElementType> types;
};

/// Writes the kernel as an OpenCL C 1.1 function that uses the macros of the module's prelude.
/// `has_fences` keeps loads near their uses on Midgard: see FENCE in prelude.cpp.
KernelText write_kernel(const Kernel& kernel, bool has_fences);

}  // namespace onnxc::opencl

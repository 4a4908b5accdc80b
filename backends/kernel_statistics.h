#pragma once

#include <string>

#include "ir/kernel.h"

namespace onnxc {

/// What can be counted in a kernel's IR, for GPUs whose compilers tell nothing.
struct KernelStatistics {
  int64_t threads = 0;  ///< Of the whole grid.
  int64_t threads_in_block = 0;
  // In the innermost loop with the most multiply-adds, or the whole kernel if no loop has any.
  int64_t vector_multiply_adds = 0;
  int64_t loads = 0;  ///< Of any width.
  /// The most 32-bit values that are live at once, if statements keep their order, what does not
  /// change in a loop is hoisted out of it, and a literal offset costs no register.
  int64_t registers = 0;
};

KernelStatistics measure_kernel(const Kernel& kernel);

/// "threads=4096 group=64 vector_multiply_adds=16 loads=8 registers=48"
std::string to_string(const KernelStatistics& statistics);

}  // namespace onnxc

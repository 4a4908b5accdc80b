#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

struct CpuModule {
  /// A position-independent ELF shared object that imports nothing.
  std::vector<uint8_t> shared_object;
  // Filled only on request.
  std::string llvm_ir;
  std::string assembly;
};

/// Compiles the kernels through LLVM, on all of this machine's cores, and links them in this
/// process. Each is exported under its name as
///
///     void kernel(const uint64_t* arguments, uint32_t first_block, uint32_t end_block, void*
///     scratch);
///
/// The same kernels and target give the same bytes.
CpuModule compile_for_cpu(const std::vector<const Kernel*>& kernels, const Target& target,
                          bool with_listings = false);

}  // namespace onnxc

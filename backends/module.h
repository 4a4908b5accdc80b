#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

/// The code of an artifact.
///
/// For a CPU it is a position-independent ELF shared object that imports nothing, and exports each
/// kernel under its name as
///
///     void kernel(const uint64_t* arguments, uint32_t first_block, uint32_t end_block,
///                 void* scratch);
///
/// For CUDA it is PTX, with an entry for each kernel and no host code. For OpenCL it is source.
struct Module {
  std::vector<uint8_t> bytes;
  /// Those of OpenCL that the source needs.
  std::vector<std::string> extensions;
  // Filled only on request.
  std::string llvm_ir;
  std::string assembly;
};

/// By the target's emitter, on all of this machine's cores and in this process. The same kernels
/// and target give the same bytes.
Module compile_module(const std::vector<const Kernel*>& kernels, const Target& target,
                      bool with_listings = false);

/// A form of a module that people can read.
struct Listing {
  std::string file_name;
  std::string text;
};

/// In the order that they were made. The module must have been compiled `with_listings`.
std::vector<Listing> listings_of(const Module& module, const Target& target);

}  // namespace onnxc

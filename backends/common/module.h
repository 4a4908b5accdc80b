#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnxc {

/// A module is the code of an artifact, as an emitter makes it.
///
/// For a CPU it is a position-independent ELF shared object that imports nothing, and exports each
/// kernel under its name as
///
///     void kernel(const uint64_t* arguments, uint32_t first_block, uint32_t end_block,
///                 void* scratch);
///
/// whose `arguments` hold the addresses of the buffers, and then the kernel's `size_arguments`. For
/// CUDA it is PTX, with no host code and an entry for each kernel, which takes the same as 64-bit
/// parameters. For OpenCL it is source.
struct Module {
  std::vector<uint8_t> bytes;
  /// An OpenCL driver must offer these extensions to build the source.
  std::vector<std::string> extensions;
  // The LLVM emitter fills these only if it is asked for listings.
  std::string llvm_ir;
  std::string assembly;
};

}  // namespace onnxc

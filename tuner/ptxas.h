#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

/// The assembler reports these needs for each thread of a kernel.
struct KernelResources {
  int registers = 0;
  int spilled_bytes = 0;
};

/// Runs NVIDIA's assembler to learn a kernel's registers and spills. onnxc works without it.
class Ptxas {
 public:
  /// Finds the first ptxas that knows the target, on the PATH or in a CUDA Toolkit's usual folders.
  /// The ptxas of CUDA 13 knows no GPU below sm_75.
  static std::optional<Ptxas> find(const Target& target);

  Ptxas(std::string path, const Target& target) : path_(std::move(path)), target_(target) {}

  const std::string& path() const { return path_; }

  /// Returns the resources of each kernel, in order. If ptxas refuses the kernels, this throws a
  /// UserError with its message.
  std::vector<KernelResources> assemble(const std::vector<const Kernel*>& kernels) const;

 private:
  std::string path_;
  Target target_;
};

}  // namespace onnxc

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/common/kernel_template.h"

namespace onnxc {

/// NVIDIA's assembler. Nothing needs it; where there is one, it tells what kernels will use.
class Ptxas {
 public:
  /// The first that knows the target, on the PATH or in a CUDA Toolkit's usual folders. Those of
  /// CUDA 13 know nothing below sm_75.
  static std::optional<Ptxas> find(const Target& target);

  Ptxas(std::string path, const Target& target) : path_(std::move(path)), target_(target) {}

  const std::string& path() const { return path_; }

  /// What each of the kernels uses, in order. Throws UserError with ptxas's words if it refuses
  /// them.
  std::vector<KernelResources> assemble(const std::vector<const Kernel*>& kernels) const;

 private:
  std::string path_;
  Target target_;
};

}  // namespace onnxc

#pragma once

#include "backends/common/module.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

/// The kernels as a shared object, which LLD links, or for CUDA as PTX.
Module compile_with_llvm(const std::vector<const Kernel*>& kernels, const Target& target,
                         bool with_listings);

}  // namespace onnxc

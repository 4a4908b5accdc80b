#pragma once

#include "backends/common/module.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

/// Compiles the kernels to PTX for CUDA, and otherwise to a shared object that LLD links.
Module compile_with_llvm(const std::vector<const Kernel*>& kernels, const Target& target,
                         bool with_listings);

}  // namespace onnxc

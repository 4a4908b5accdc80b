#pragma once

#include "ir/kernel.h"
#include "ir/target.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace onnxc {

/// Spells `kernel` as a function of `module`, with the signature that cpu_module.h gives. The
/// module's data layout must be set.
llvm::Function* emit_cpu_kernel(const Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace onnxc

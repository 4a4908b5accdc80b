#pragma once

// Each function adds `kernel` to `module`, whose data layout must be set. The calling convention is
// described in backends/module.h.

#include "ir/kernel.h"
#include "ir/target.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace onnxc {

llvm::Function* emit_cpu_kernel(const Kernel& kernel, const Target& target, llvm::Module& module);
llvm::Function* emit_ptx_kernel(const Kernel& kernel, const Target& target, llvm::Module& module);

}  // namespace onnxc

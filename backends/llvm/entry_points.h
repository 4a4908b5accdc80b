#pragma once

// Each spells `kernel` as a function of `module`, whose data layout must be set.
// backends/common/module.h says how the function is called.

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

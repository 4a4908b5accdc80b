#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/target.h"

namespace onnxc {

/// Orders the loads and multiply-adds between a function's fences for a Cortex-A53 or A55. Those
/// cores load 64 bits in a cycle, and multiply nothing during a load of 128. So a vector is fetched
/// ahead in three instructions, which can issue beside others. Each line here is a cycle:
///
///     A53                              A55
///     ldr d0; mov v1.d[1], x8          ldr d0; fmla
///     fmla; ldr x8                     ldr x8; fmla
///     fmla                             mov v1.d[1], x9; fmla
///     fmla
///
/// The A53 also cannot load a vector four cycles after it began a multiply-add, so it keeps this
/// beat with a pause where it has nothing to load. LLVM's models of both cores know none of this.
void split_loads(llvm::Function& function, const Target& target);

/// Emits a label, which costs nothing, and across which LLVM's schedulers move nothing.
void emit_fence(llvm::IRBuilderBase& ir);

}  // namespace onnxc

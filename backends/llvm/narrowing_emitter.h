#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/expr.h"
#include "ir/target.h"

namespace onnxc {

/// Converts Float32 to an integer type of up to 16 bits, as a Cast does: it saturates, and NaN
/// gives 0. It rounds to the nearest with ties to even if `rounds`, and else it truncates. LLVM's
/// own conversions would take several times the instructions, or go lane by lane.
llvm::Value* emit_narrowing(llvm::IRBuilder<>& ir, const Target& target, llvm::Value* floating,
                            ExprType to, bool rounds);

}  // namespace onnxc

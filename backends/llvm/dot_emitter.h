#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "ir/expr.h"
#include "ir/target.h"

namespace onnxc {

/// Whether the target has an instruction for this DotAdd.
bool has_dot_instruction(const Target& target, const Expr& dot);

/// That instruction, on the DotAdd's `operands`.
llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const Target& target, const Expr& dot,
                      std::span<llvm::Value* const> operands);

/// Whether the target multiplies that many Int16 into Int32 faster than it does Int32.
bool has_short_product(const Target& target, int lanes);

/// The first two `operands`, of Int16, multiplied lane by lane and added to the third, of Int32.
llvm::Value* emit_short_product(llvm::IRBuilder<>& ir, const Target& target,
                                std::span<llvm::Value* const> operands);

}  // namespace onnxc

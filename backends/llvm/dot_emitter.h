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

}  // namespace onnxc

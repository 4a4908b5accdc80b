#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "ir/expr.h"
#include "ir/target.h"

namespace onnxc {

/// Returns whether the target has an instruction for this DotAdd.
bool has_dot_instruction(const Target& target, const Expr& dot);

/// Emits the target's dot product instruction on the operands of a DotAdd.
llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const Target& target, const Expr& dot,
                      std::span<llvm::Value* const> operands);

/// Returns whether the target has an instruction for this PairSums.
bool has_pair_sums_instruction(const Target& target, const Expr& sums);

/// Emits `pmaddubsw` on the operands of a PairSums.
llvm::Value* emit_pair_sums(llvm::IRBuilder<>& ir, const Expr& sums,
                            std::span<llvm::Value* const> operands);

/// Emits `smmla` on the operands of a MatrixDotAdd.
llvm::Value* emit_matrix_dot(llvm::IRBuilder<>& ir, const Target& target,
                             std::span<llvm::Value* const> operands);

/// Returns whether the DotAdd only adds neighbouring Int16 lanes, which NEON has an instruction
/// for.
bool is_neon_pairwise_add(const Target& target, const Expr& dot);

/// Emits `sadalp`, which adds each two lanes of `shorts` to one of `sum`.
llvm::Value* emit_pairwise_add(llvm::IRBuilder<>& ir, const Target& target, llvm::Value* shorts,
                               llvm::Value* sum);

/// Returns whether the expression is an Int16 product of Int8 that NEON has an instruction for.
bool is_neon_byte_product(const Target& target, const Expr& expr);

/// Emits `smull`, which multiplies lane by lane into integers of twice the width.
llvm::Value* emit_widening_product(llvm::IRBuilder<>& ir, const Target& target, llvm::Value* a,
                                   llvm::Value* b);

/// Returns whether the target has a widening Int16 multiply that is faster than its Int32 one.
bool has_short_product(const Target& target, int lanes);

/// Multiplies the first two `operands` (Int16) lane by lane, and adds the third (Int32).
llvm::Value* emit_short_product(llvm::IRBuilder<>& ir, const Target& target,
                                std::span<llvm::Value* const> operands);

}  // namespace onnxc

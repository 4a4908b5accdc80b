#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>
#include <vector>

#include "ir/expr.h"
#include "ir/target.h"

namespace onnxc {

/// Spells expressions as LLVM instructions at a builder's insertion point, each once within a
/// scope.
class ExprEmitter {
 public:
  ExprEmitter(llvm::IRBuilder<>& builder, const Target& target, llvm::IntegerType* index_type)
      : ir_(builder), target_(target), index_type_(index_type) {}

  llvm::Value* emit(const Expr& expr);
  void bind(const Expr& symbol, llvm::Value* value);

  /// Runs `body`, then forgets what it bound and emitted, since that dominates nothing after it.
  template <typename Body>
  void in_scope(const Body& body) {
    const size_t outer = scope_.size();
    body();
    for (; scope_.size() > outer; scope_.pop_back()) values_.erase(scope_.back());
  }

  /// In registers, where a Bool is one bit and a Float16 an integer.
  llvm::Type* type_of(ExprType type) const;

 private:
  llvm::Value* emit_literal(Scalar value, ElementType type) const;
  llvm::Value* emit_shuffle(const Expr& expr, const std::vector<int>& lanes);
  /// Null unless the target lacks the operation, or LLVM would spell it badly there.
  llvm::Value* emit_for_target(Op op, const Expr& expr);
  llvm::Value* emit_operation(Op op, const Expr& expr);
  llvm::Value* emit_as_halves(const Expr& expr);
  llvm::Value* emit_on_halves(Op op, const Expr& expr);
  llvm::Value* emit_real(Op op, const Expr& expr, const std::vector<llvm::Value*>& x);
  llvm::Value* emit_real_extreme(Op op, const Expr& expr, llvm::Value* a, llvm::Value* b);
  llvm::Value* emit_integer(Op op, const Expr& expr, const std::vector<llvm::Value*>& x);
  llvm::Value* emit_division(Op op, const Expr& expr, llvm::Value* dividend, llvm::Value* divisor);
  llvm::Value* emit_neon_half_cast(const Expr& expr);
  llvm::Value* emit_narrowing(llvm::Value* real, ExprType to);
  llvm::Value* emit_cast(llvm::Value* value, ElementType from, ExprType to);

  llvm::IRBuilder<>& ir_;
  const Target& target_;
  llvm::IntegerType* index_type_;
  std::unordered_map<Expr, llvm::Value*> values_;
  std::vector<Expr> scope_;
};

}  // namespace onnxc

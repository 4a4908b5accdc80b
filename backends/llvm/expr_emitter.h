#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/scoped_map.h"
#include "ir/target.h"

namespace onnxc {

/// ExprEmitter emits expressions as LLVM instructions, each only once within a scope.
class ExprEmitter {
 public:
  ExprEmitter(llvm::IRBuilder<>& builder, const Target& target, llvm::IntegerType* index_type)
      : ir_(builder), target_(target), index_type_(index_type) {}

  llvm::Value* emit(const Expr& expr);
  void bind(const Expr& symbol, llvm::Value* value) { values_.add(symbol, value); }

  /// Runs `body`, then forgets the values that it emitted, since they do not dominate later code.
  void in_scope(const std::function<void()>& body) { values_.in_scope(body); }

  /// Returns the register type, in which a Bool is one bit and a Float16 is an integer.
  llvm::Type* type_of(ExprType type) const;

 private:
  llvm::Value* emit_literal(Scalar value, ElementType type) const;
  llvm::Value* emit_shuffle(const Expr& expr, const std::vector<int>& lanes);
  /// Emits an operation that the target lacks or that LLVM compiles badly; else returns null.
  llvm::Value* emit_for_target(Op op, const Expr& expr);
  llvm::Value* emit_operation(Op op, const Expr& expr);
  llvm::Value* emit_as_halves(const Expr& expr);
  llvm::Value* emit_on_halves(Op op, const Expr& expr);
  llvm::Value* emit_float(Op op, const Expr& expr, const std::vector<llvm::Value*>& x);
  llvm::Value* emit_float_extreme(Op op, const Expr& expr, llvm::Value* a, llvm::Value* b);
  llvm::Value* emit_integer(Op op, const Expr& expr, const std::vector<llvm::Value*>& x);
  llvm::Value* emit_division(Op op, const Expr& expr, llvm::Value* dividend, llvm::Value* divisor);
  llvm::Value* emit_neon_half_cast(const Expr& expr);
  /// Emits a Cast from Float32 to an integer of up to 16 bits.
  llvm::Value* emit_quantization(const Expr& cast);
  llvm::Value* emit_cast(llvm::Value* value, ElementType from, ExprType to);

  llvm::IRBuilder<>& ir_;
  const Target& target_;
  llvm::IntegerType* index_type_;
  ScopedMap<llvm::Value*> values_;
};

}  // namespace onnxc

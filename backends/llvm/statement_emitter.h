#pragma once

#include <functional>
#include <unordered_map>

#include "backends/llvm/expr_emitter.h"
#include "ir/kernel.h"

namespace onnxc {

/// StatementEmitter emits a kernel's statements as the body of an LLVM function. Its caller
/// supplies what differs between machines: the buffer addresses and the block and thread indices.
class StatementEmitter {
 public:
  /// Starts the function's entry block.
  StatementEmitter(const Kernel& kernel, const Target& target, llvm::Function& function,
                   llvm::IntegerType* index_type);

  llvm::IRBuilder<>& ir() { return ir_; }
  /// The caller adds each of the kernel's buffers once, in order.
  void add_buffer(llvm::Value* address) { buffers_.push_back(address); }
  void bind(const Expr& symbol, llvm::Value* value) { exprs_.bind(symbol, value); }
  llvm::Value* emit(const Expr& expr) { return exprs_.emit(expr); }

  void emit_block(const Block& block);
  void emit_loop(const std::string& name, llvm::Value* begin, llvm::Value* end,
                 const std::function<void(llvm::Value*)>& body,
                 Unrolling unrolling = Unrolling::Allowed);

 private:
  struct Address {
    llvm::Value* pointer;
    llvm::Align alignment;
    llvm::Type* type;  ///< All lanes are loaded or stored as one value of this type.
  };

  void emit_statement(const Statement& statement);
  void emit_branch(
      llvm::Value* condition, const std::function<void()>& then,
      const std::function<void()>& otherwise = [] {});
  llvm::Value* emit_load(const Load& load);
  llvm::Value* emit_load_if(llvm::Value* condition, const Load& load, Address source);
  llvm::Value* emit_plain_load(const Load& load, Address source);
  llvm::Value* zero_bytes(llvm::Type* type);
  void emit_store(const Store& store);
  void emit_async_copy(const AsyncCopy& copy);
  void emit_prefetch(const Prefetch& prefetch);
  llvm::Value* emit_arrival(const Arrive& arrive);
  /// Tells whether other blocks of this launch may have stored what a load finds.
  bool must_be_coherent(const Load& load) const;

  Address locate(BufferId id, const Expr& offset, int lanes);
  std::vector<Expr> parts_by_loop(const Expr& offset);
  int loop_depth(const Expr& expr);
  void bind_here(const Expr& symbol, llvm::Value* value);

  llvm::Type* stored_type(BufferId id, int lanes) const;
  llvm::Value* variable(VariableId id) const { return variables_[static_cast<size_t>(id)]; }
  llvm::BasicBlock* new_block(const std::string& name);

  const Kernel& kernel_;
  const Target& target_;
  llvm::Function& function_;
  llvm::IRBuilder<> ir_;
  llvm::IntegerType* index_type_;
  ExprEmitter exprs_;
  std::vector<llvm::Value*> buffers_;
  std::vector<llvm::Value*> variables_;
  bool has_arrived_ = false;              ///< An Arrive comes before the current statement.
  int depth_ = 0;                         ///< This many loops enclose the current statement.
  std::unordered_map<Expr, int> depths_;  ///< An expression varies with this many of them.
};

}  // namespace onnxc

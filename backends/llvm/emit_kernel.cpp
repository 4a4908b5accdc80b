#include "backends/llvm/emit_kernel.h"

#include <llvm/IR/Module.h>

#include "backends/llvm/expr_emitter.h"
#include "ir/error.h"
#include "ir/match.h"

namespace onnxc {
namespace {

class KernelEmitter {
 public:
  KernelEmitter(const Kernel& kernel, const Target& target, llvm::Module& module)
      : kernel_(kernel),
        module_(module),
        ir_(module.getContext()),
        index_type_(module.getDataLayout().getIntPtrType(module.getContext())),
        exprs_(ir_, target, index_type_) {}

  llvm::Function* emit_function() {
    check(kernel_.block == Extents{1, 1, 1}, "a block has one thread on a CPU");
    auto* type = llvm::FunctionType::get(
        ir_.getVoidTy(), {ir_.getPtrTy(), ir_.getInt32Ty(), ir_.getInt32Ty(), ir_.getPtrTy()},
        false);
    function_ =
        llvm::Function::Create(type, llvm::Function::ExternalLinkage, kernel_.name, module_);
    function_->setDoesNotThrow();
    function_->addFnAttr("no-builtins");
    ir_.SetInsertPoint(new_block("entry"));

    for (const Variable& variable : kernel_.variables)
      variables_.push_back(ir_.CreateAlloca(exprs_.type_of(variable.type), nullptr, variable.name));
    find_buffers(function_->getArg(0), function_->getArg(3));
    llvm::Value* first_block = ir_.CreateZExt(function_->getArg(1), index_type_);
    emit_loop("block", first_block, ir_.CreateZExt(function_->getArg(2), index_type_),
              [&](llvm::Value* block) {
                bind_block_index(block);
                emit_block(kernel_.body);
              });
    ir_.CreateRetVoid();
    return function_;
  }

 private:
  /// With one thread to a block, shared memory is just more scratch memory.
  void find_buffers(llvm::Value* arguments, llvm::Value* scratch) {
    unsigned slot = 0;
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      if (buffer.space == MemorySpace::Argument) {
        buffers_.push_back(ir_.CreateLoad(
            ir_.getPtrTy(), ir_.CreateConstGEP1_32(ir_.getInt64Ty(), arguments, slot++),
            buffer.name));
        continue;
      }
      const int64_t space_start =
          buffer.space == MemorySpace::Shared ? kernel_.bytes_in(MemorySpace::Scratch) : 0;
      buffers_.push_back(ir_.CreateConstGEP1_64(
          ir_.getInt8Ty(), scratch, space_start + kernel_.start_of(static_cast<BufferId>(i)),
          buffer.name));
    }
  }

  void bind_block_index(llvm::Value* block) {
    for (int axis = 0; axis < 3; ++axis) {
      if (kernel_.grid[axis] == 1) continue;
      llvm::Value* extent = llvm::ConstantInt::get(index_type_, kernel_.grid[axis]);
      const bool is_last = element_count(std::span(kernel_.grid).subspan(axis + 1)) == 1;
      exprs_.bind(kernel_.block_index[axis], is_last ? block : ir_.CreateURem(block, extent));
      if (!is_last) block = ir_.CreateUDiv(block, extent);
    }
  }

  void emit_block(const Block& block) {
    exprs_.in_scope([&] {
      for (const Statement& statement : block) emit_statement(statement);
    });
  }

  void emit_statement(const Statement& statement) {
    match(
        statement.kind, [&](const Let& let) { exprs_.bind(let.symbol, exprs_.emit(let.value)); },
        [&](const Load& load) { exprs_.bind(load.symbol, emit_load(load)); },
        [&](const Store& store) { emit_store(store); },
        [&](const Prefetch& prefetch) { emit_prefetch(prefetch); },
        [&](const Read& read) {
          exprs_.bind(read.symbol,
                      ir_.CreateLoad(exprs_.type_of(read.symbol.type()), variable(read.variable)));
        },
        [&](const Assign& assign) {
          ir_.CreateStore(exprs_.emit(assign.value), variable(assign.variable));
        },
        [&](const Loop& loop) {
          llvm::Value* begin = exprs_.emit(loop.begin);
          emit_loop(loop.counter.as<Symbol>()->name, begin, exprs_.emit(loop.end),
                    [&](llvm::Value* counter) {
                      exprs_.bind(loop.counter, counter);
                      emit_block(loop.body);
                    });
        },
        [&](const Branch& branch) {
          emit_branch(
              exprs_.emit(branch.condition), [&] { emit_block(branch.then); },
              [&] { emit_block(branch.otherwise); });
        },
        [](const Barrier&) {});  // One thread has no other to wait for.
  }

  /// Emitted with its test at the bottom, which is the form that LLVM's passes want.
  template <typename Body>
  void emit_loop(const std::string& name, llvm::Value* begin, llvm::Value* end, const Body& body) {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* top = new_block(name);
    auto* after = llvm::BasicBlock::Create(ir_.getContext(), name + ".done");
    ir_.CreateCondBr(ir_.CreateICmpSLT(begin, end), top, after);

    ir_.SetInsertPoint(top);
    llvm::PHINode* counter = ir_.CreatePHI(index_type_, 2, name);
    counter->addIncoming(begin, before);
    exprs_.in_scope([&] { body(counter); });
    llvm::Value* next = ir_.CreateNSWAdd(counter, llvm::ConstantInt::get(index_type_, 1));
    counter->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, end), top, after);
    after->insertInto(function_);
    ir_.SetInsertPoint(after);
  }

  template <typename Then, typename Otherwise>
  void emit_branch(llvm::Value* condition, const Then& then, const Otherwise& otherwise) {
    llvm::BasicBlock* if_true = new_block("then");
    llvm::BasicBlock* if_false = new_block("otherwise");
    auto* after = llvm::BasicBlock::Create(ir_.getContext(), "joined");
    ir_.CreateCondBr(condition, if_true, if_false);
    ir_.SetInsertPoint(if_true);
    then();
    ir_.CreateBr(after);
    ir_.SetInsertPoint(if_false);
    otherwise();
    ir_.CreateBr(after);
    after->insertInto(function_);
    ir_.SetInsertPoint(after);
  }

  llvm::Value* emit_load(const Load& load) {
    const Buffer& buffer = kernel_[load.buffer];
    const int lanes = load.symbol.lanes();
    llvm::Type* type = stored_type(buffer, lanes);
    llvm::Value* zero = llvm::Constant::getNullValue(type);
    llvm::Value* source = address(load.buffer, load.offset);
    llvm::Value* loaded = nullptr;
    if (load.mask.is_integer(1)) {
      loaded = ir_.CreateAlignedLoad(type, source, alignment(buffer));
    } else if (const std::optional<Expr> wanted = uniform_value(load.mask);
               wanted && buffer.size >= lanes) {
      // The buffer's start is always safe to read, and reading it costs less than a branch.
      llvm::Value* condition = exprs_.emit(*wanted);
      source = ir_.CreateSelect(condition, source, address(load.buffer, 0));
      loaded =
          ir_.CreateSelect(condition, ir_.CreateAlignedLoad(type, source, alignment(buffer)), zero);
    } else {
      loaded = ir_.CreateMaskedLoad(type, source, alignment(buffer), exprs_.emit(load.mask), zero);
    }
    return buffer.element == ElementType::Bool ? ir_.CreateICmpNE(loaded, zero) : loaded;
  }

  void emit_store(const Store& store) {
    const Buffer& buffer = kernel_[store.buffer];
    llvm::Value* value = exprs_.emit(store.value);
    if (buffer.element == ElementType::Bool)
      value = ir_.CreateZExt(value, stored_type(buffer, store.value.lanes()));
    llvm::Value* destination = address(store.buffer, store.offset);
    const auto store_all = [&] { ir_.CreateAlignedStore(value, destination, alignment(buffer)); };
    if (store.mask.is_integer(1)) {
      store_all();
    } else if (const std::optional<Expr> wanted = uniform_value(store.mask)) {
      emit_branch(exprs_.emit(*wanted), store_all, [] {});
    } else {
      ir_.CreateMaskedStore(value, destination, alignment(buffer), exprs_.emit(store.mask));
    }
  }

  void emit_prefetch(const Prefetch& prefetch) {
    constexpr int kForReading = 0;
    constexpr int kIntoL2 = 2;
    constexpr int kOfData = 1;
    ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                        {address(prefetch.buffer, prefetch.offset), ir_.getInt32(kForReading),
                         ir_.getInt32(kIntoL2), ir_.getInt32(kOfData)});
  }

  /// A literal at the top of the offset is added last, so that a tile's accesses share one pointer.
  /// Not `inbounds`: a masked access may start outside its buffer.
  llvm::Value* address(BufferId id, const Expr& offset) {
    llvm::Type* element = stored_type(kernel_[id], 1);
    if (offset.is(Op::Add) && offset.operand(1).constant()) {
      llvm::Value* base = address(id, offset.operand(0));
      return ir_.CreateGEP(element, base, exprs_.emit(offset.operand(1)));
    }
    return ir_.CreateGEP(element, buffers_[static_cast<size_t>(id)], exprs_.emit(offset));
  }

  llvm::Type* stored_type(const Buffer& buffer, int lanes) const {
    return exprs_.type_of(
        {buffer.element == ElementType::Bool ? ElementType::UInt8 : buffer.element, lanes});
  }
  static llvm::Align alignment(const Buffer& buffer) {
    return llvm::Align(byte_size(buffer.element));
  }
  llvm::Value* variable(VariableId id) const { return variables_[static_cast<size_t>(id)]; }
  llvm::BasicBlock* new_block(const std::string& name) {
    return llvm::BasicBlock::Create(ir_.getContext(), name, function_);
  }

  const Kernel& kernel_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  llvm::IntegerType* index_type_;
  ExprEmitter exprs_;
  llvm::Function* function_ = nullptr;
  std::vector<llvm::Value*> buffers_;
  std::vector<llvm::Value*> variables_;
};

}  // namespace

llvm::Function* emit_cpu_kernel(const Kernel& kernel, const Target& target, llvm::Module& module) {
  return KernelEmitter(kernel, target, module).emit_function();
}

}  // namespace onnxc

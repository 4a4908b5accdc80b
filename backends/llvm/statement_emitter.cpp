#include "backends/llvm/statement_emitter.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "backends/llvm/arrival_emitter.h"
#include "backends/llvm/free_registers.h"
#include "backends/llvm/interleave.h"
#include "backends/llvm/split_loads.h"
#include "backends/llvm/warp_emitter.h"
#include "ir/index_algebra.h"
#include "ir/match.h"
#include "support/error.h"

namespace onnxc {

StatementEmitter::StatementEmitter(const Kernel& kernel, const Target& target,
                                   llvm::Function& function, llvm::IntegerType* index_type)
    : kernel_(kernel),
      target_(target),
      function_(function),
      ir_(function.getContext()),
      index_type_(index_type),
      exprs_(ir_, target, index_type) {
  function.setDoesNotThrow();
  function.addFnAttr("no-builtins");
  ir_.SetInsertPoint(new_block("entry"));
  for (const Variable& variable : kernel.variables)
    variables_.push_back(ir_.CreateAlloca(exprs_.type_of(variable.type), nullptr, variable.name));
}

void StatementEmitter::emit_block(const Block& block) {
  exprs_.in_scope([&] {
    // A GPU hides latencies behind its other warps, and has no registers to spare.
    if (target_.gpu) {
      for (const Statement& statement : block) emit_statement(statement);
      return;
    }
    const Statement* tile = start_of_full_tile(block, target_);
    for (const EmissionStep& step : interleave_chains(block))
      match(
          step,
          [&](const Statement* statement) {
            if (statement == tile) free_vector_registers(ir_, target_);
            emit_statement(*statement);
          },
          [&](const Expr& link) { exprs_.emit(link); });
  });
}

void StatementEmitter::emit_statement(const Statement& statement) {
  match(
      statement.kind,
      [&](const Let& let) {
        exprs_.bind(let.symbol, exprs_.emit(let.value));
        depths_.emplace(let.symbol, loop_depth(let.value));
      },
      [&](const Load& load) { bind_here(load.symbol, emit_load(load)); },
      [&](const Store& store) { emit_store(store); },
      [&](const Prefetch& prefetch) { emit_prefetch(prefetch); },
      [&](const Read& read) {
        bind_here(read.symbol,
                  ir_.CreateLoad(exprs_.type_of(read.symbol.type()), variable(read.variable)));
      },
      [&](const Assign& assign) {
        ir_.CreateStore(exprs_.emit(assign.value), variable(assign.variable));
      },
      [&](const Loop& loop) {
        llvm::Value* begin = exprs_.emit(loop.begin);
        emit_loop(
            loop.counter.as<Symbol>()->name, begin, exprs_.emit(loop.end),
            [&](llvm::Value* counter) {
              ++depth_;
              bind_here(loop.counter, counter);
              emit_block(loop.body);
              --depth_;
            },
            loop.unrolling);
      },
      [&](const Branch& branch) {
        emit_branch(
            exprs_.emit(branch.condition), [&] { emit_block(branch.then); },
            [&] { emit_block(branch.otherwise); });
      },
      [&](const Barrier&) {
        // On a CPU, a block's one thread has no other to wait for.
        if (target_.gpu) ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier0, {}, {});
      },
      [&](const Arrive& arrive) { bind_here(arrive.symbol, emit_arrival(arrive)); },
      [&](const Fence&) {
        if (target_.isa() == Isa::Aarch64) emit_fence(ir_);
      },
      [&](const Mma& mma) {
        bind_here(mma.symbol, emit_mma(ir_, mma,
                                       {exprs_.emit(mma.a), exprs_.emit(mma.b),
                                        exprs_.emit(mma.accumulators)}));
      },
      [&](const SubgroupShuffle& exchange) {
        check(exchange.subgroup_size == target_.subgroup_size(), "a shuffle has the target's size");
        bind_here(exchange.symbol,
                  emit_warp_shuffle(ir_, exprs_.emit(exchange.value), exchange.lane_mask));
      },
      [&](const AsyncCopy& copy) { emit_async_copy(copy); },
      [&](const CommitCopies&) {
        ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_cp_async_commit_group, {}, {});
      },
      [&](const AwaitCopies& await) {
        ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_cp_async_wait_group, {},
                            {ir_.getInt32(await.pending)});
      },
      [&](const WmmaLoad& load) {
        bind_here(load.symbol, emit_wmma_load(ir_, locate(load.buffer, load.offset, 1).pointer,
                                              load.symbol.lanes()));
      },
      [&](const WmmaStore& store) {
        emit_wmma_store(ir_, locate(store.buffer, store.offset, 1).pointer,
                        exprs_.emit(store.accumulators));
      });
}

/// The exit test is at the bottom of the loop, which is the form that LLVM's passes expect.
void StatementEmitter::emit_loop(const std::string& name, llvm::Value* begin, llvm::Value* end,
                                 const std::function<void(llvm::Value*)>& body,
                                 Unrolling unrolling) {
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
  llvm::BranchInst* back = ir_.CreateCondBr(ir_.CreateICmpNE(next, end), top, after);
  if (unrolling == Unrolling::Forbidden) {
    llvm::LLVMContext& context = ir_.getContext();
    llvm::MDNode* hints = llvm::MDNode::getDistinct(
        context, {nullptr, llvm::MDNode::get(
                               context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
    hints->replaceOperandWith(0, hints);  // LLVM requires loop metadata to refer to itself.
    back->setMetadata(llvm::LLVMContext::MD_loop, hints);
  }
  after->insertInto(&function_);
  ir_.SetInsertPoint(after);
}

void StatementEmitter::emit_branch(llvm::Value* condition, const std::function<void()>& then,
                                   const std::function<void()>& otherwise) {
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
  after->insertInto(&function_);
  ir_.SetInsertPoint(after);
}

llvm::Value* StatementEmitter::emit_load(const Load& load) {
  const int lanes = load.symbol.lanes();
  llvm::Value* zero = llvm::Constant::getNullValue(stored_type(load.buffer, lanes));
  const Address source = locate(load.buffer, load.offset, lanes);
  llvm::Value* loaded = nullptr;
  if (load.mask.is_integer(1)) {
    loaded = emit_plain_load(load, source);
  } else if (const std::optional<Expr> wanted = uniform_value(load.mask)) {
    loaded = emit_load_if(exprs_.emit(*wanted), load, source);
  } else {
    check(!must_be_coherent(load), "all lanes load what other blocks have stored, or none");
    loaded = ir_.CreateMaskedLoad(zero->getType(), source.pointer, source.alignment,
                                  exprs_.emit(load.mask), zero);
  }
  loaded = ir_.CreateBitCast(loaded, zero->getType());
  return kernel_[load.buffer].element == ElementType::Bool ? ir_.CreateICmpNE(loaded, zero)
                                                           : loaded;
}

llvm::Value* StatementEmitter::emit_load_if(llvm::Value* condition, const Load& load,
                                            Address source) {
  llvm::Value* zero = llvm::Constant::getNullValue(source.type);
  const Extent& size = kernel_[load.buffer].size;
  if (!target_.gpu && size.is_open()) {
    // The buffer may be empty, so a masked-off load reads zeros that the module holds.
    source.pointer = ir_.CreateSelect(condition, source.pointer, zero_bytes(source.type));
    return emit_plain_load(load, source);
  }
  if (!target_.gpu && size.fixed() >= load.symbol.lanes()) {
    // A masked-off load reads the buffer's start instead, which costs a CPU less than a branch.
    source.pointer =
        ir_.CreateSelect(condition, source.pointer, buffers_[static_cast<size_t>(load.buffer)]);
    return ir_.CreateSelect(condition, emit_plain_load(load, source), zero);
  }
  // A GPU's assembler turns this branch into a predicated load.
  llvm::IRBuilder<> at_entry(&function_.getEntryBlock(), function_.getEntryBlock().begin());
  llvm::Value* result = at_entry.CreateAlloca(zero->getType());
  ir_.CreateStore(zero, result);
  emit_branch(condition, [&] { ir_.CreateStore(emit_plain_load(load, source), result); });
  return ir_.CreateLoad(zero->getType(), result);
}

llvm::Value* StatementEmitter::emit_plain_load(const Load& load, Address source) {
  if (must_be_coherent(load))
    return emit_coherent_load(ir_, source.type, source.pointer, source.alignment);
  llvm::LoadInst* loaded = ir_.CreateAlignedLoad(source.type, source.pointer, source.alignment);
  // An invariant load uses the read-only cache, the only L1 that global loads get before Volta.
  if (target_.gpu && !kernel_[load.buffer].writable)
    loaded->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(ir_.getContext(), {}));
  return loaded;
}

bool StatementEmitter::must_be_coherent(const Load& load) const {
  const Buffer& buffer = kernel_[load.buffer];
  return has_arrived_ && buffer.space == MemorySpace::Argument && buffer.writable;
}

llvm::Value* StatementEmitter::emit_arrival(const Arrive& arrive) {
  check(target_.gpu.has_value(), "only a GPU's blocks arrive");
  has_arrived_ = true;
  llvm::Value* count = exprs_.emit(arrive.count);
  llvm::Value* counter = locate(arrive.counters, arrive.offset, 1).pointer;
  llvm::Value* is_alone = ir_.CreateICmpEQ(count, ir_.getInt32(1));
  llvm::IRBuilder<> at_entry(&function_.getEntryBlock(), function_.getEntryBlock().begin());
  llvm::Value* is_last = at_entry.CreateAlloca(ir_.getInt1Ty());
  ir_.CreateStore(is_alone, is_last);
  ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier0, {}, {});
  emit_branch(ir_.CreateAnd(emit_is_first_thread(ir_), ir_.CreateNot(is_alone)),
              [&] { ir_.CreateStore(emit_ticket(ir_, counter, count), is_last); });
  return emit_voting_barrier(ir_, ir_.CreateLoad(ir_.getInt1Ty(), is_last));
}

/// Returns the address of a constant of `type` that is zero.
llvm::Value* StatementEmitter::zero_bytes(llvm::Type* type) {
  llvm::Module& module = *function_.getParent();
  for (llvm::GlobalVariable& known : module.globals())
    if (known.getValueType() == type) return &known;
  auto* zeros = new llvm::GlobalVariable(module, type, true, llvm::GlobalValue::PrivateLinkage,
                                         llvm::Constant::getNullValue(type), "zeros");
  zeros->setAlignment(llvm::Align(kBufferAlignment));
  return zeros;
}

void StatementEmitter::emit_store(const Store& store) {
  const int lanes = store.value.lanes();
  llvm::Value* value = exprs_.emit(store.value);
  if (kernel_[store.buffer].element == ElementType::Bool)
    value = ir_.CreateZExt(value, stored_type(store.buffer, lanes));
  const Address destination = locate(store.buffer, store.offset, lanes);
  const auto store_all = [&] {
    ir_.CreateAlignedStore(ir_.CreateBitCast(value, destination.type), destination.pointer,
                           destination.alignment);
  };
  if (store.mask.is_integer(1)) {
    store_all();
  } else if (const std::optional<Expr> wanted = uniform_value(store.mask)) {
    emit_branch(exprs_.emit(*wanted), store_all);
  } else {
    ir_.CreateMaskedStore(value, destination.pointer, destination.alignment,
                          exprs_.emit(store.mask));
  }
}

/// LLVM's intrinsics for `cp.async` cannot take a 32-bit shared address with a 64-bit global one.
void StatementEmitter::emit_async_copy(const AsyncCopy& copy) {
  check(target_.copies_asynchronously(), "the target has asynchronous copies");
  const int bytes = copy.lanes * byte_size(kernel_[copy.source].element);
  const std::array operands{
      ir_.CreatePtrToInt(locate(copy.destination, copy.destination_offset, copy.lanes).pointer,
                         ir_.getInt32Ty()),
      ir_.CreatePtrToInt(locate(copy.source, copy.source_offset, copy.lanes).pointer,
                         ir_.getInt64Ty()),
      ir_.CreateSelect(exprs_.emit(copy.mask), ir_.getInt32(bytes), ir_.getInt32(0))};
  auto* type = llvm::FunctionType::get(
      ir_.getVoidTy(), {ir_.getInt32Ty(), ir_.getInt64Ty(), ir_.getInt32Ty()}, false);
  // Only a copy of 16 bytes can bypass the L1 cache. The last operand is the bytes that are read.
  const std::string text =
      fmt::format("cp.async.{}.shared.global [$0], [$1], {}{};", bytes == 16 ? "cg" : "ca", bytes,
                  copy.mask.is_integer(1) ? "" : ", $2");
  ir_.CreateCall(llvm::InlineAsm::get(type, text, "r,l,r,~{memory}", /*hasSideEffects=*/true),
                 operands);
}

void StatementEmitter::emit_prefetch(const Prefetch& prefetch) {
  constexpr int kForReading = 0;
  constexpr int kIntoL2 = 2;
  constexpr int kOfData = 1;
  if (target_.gpu) return;
  ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                      {locate(prefetch.buffer, prefetch.offset, 1).pointer,
                       ir_.getInt32(kForReading), ir_.getInt32(kIntoL2), ir_.getInt32(kOfData)});
}

/// The offset's addends are applied one by one, the most loop-invariant first and the literal last,
/// so that LLVM can hoist them and a tile's accesses share one pointer. The GEP is not `inbounds`,
/// because a masked access may start outside its buffer.
StatementEmitter::Address StatementEmitter::locate(BufferId id, const Expr& offset, int lanes) {
  llvm::Value* pointer = buffers_[static_cast<size_t>(id)];
  for (const Expr& part : parts_by_loop(offset))
    pointer = ir_.CreateGEP(stored_type(id, 1), pointer, exprs_.emit(part));

  const int64_t element_bytes = byte_size(kernel_[id].element);
  const int64_t vector_start = std::gcd(known_divisor(offset), lanes) * element_bytes;
  const int64_t alignment =
      std::max(element_bytes, std::gcd(vector_start, target_.buffer_alignment()));
  // On a GPU, LLVM would give each narrow lane its own register, and sometimes its own access.
  const bool moves_packs = target_.gpu && element_bytes < 4 && alignment >= 4;
  const auto packs = static_cast<int>(lanes * element_bytes / 4);
  return {pointer, llvm::Align(alignment),
          moves_packs ? exprs_.type_of({ElementType::UInt32, packs}) : stored_type(id, lanes)};
}

std::vector<Expr> StatementEmitter::parts_by_loop(const Expr& offset) {
  const LinearForm form = linear_form(offset);
  std::map<int, Expr> sums;
  for (const auto& [factor, coefficient] : form.terms) {
    Expr& sum = sums.try_emplace(loop_depth(factor), 0).first->second;
    sum = sum + factor * coefficient;
  }
  std::vector<Expr> parts;
  parts.reserve(sums.size() + 1);
  for (const auto& [depth, sum] : sums) parts.push_back(sum);
  if (form.constant != 0) parts.emplace_back(form.constant);
  // Each addend is widened to pointer size separately, so addends that wrap would not cancel.
  // The bounds of an open addend say little, but the plan keeps open buffers far below 2^31.
  const auto may_wrap = [](const Expr& part) {
    return !part.is_open() && !Interval{INT32_MIN, INT32_MAX}.contains(part.bounds());
  };
  if (index_type_->getBitWidth() == 32 && std::ranges::any_of(parts, may_wrap)) return {offset};
  return parts;
}

int StatementEmitter::loop_depth(const Expr& expr) {
  if (const auto known = depths_.find(expr); known != depths_.end()) return known->second;
  int depth = 0;
  for (const Expr& operand : expr.operands()) depth = std::max(depth, loop_depth(operand));
  depths_.emplace(expr, depth);
  return depth;
}

void StatementEmitter::bind_here(const Expr& symbol, llvm::Value* value) {
  exprs_.bind(symbol, value);
  depths_.emplace(symbol, depth_);
}

llvm::Type* StatementEmitter::stored_type(BufferId id, int lanes) const {
  const ElementType element = kernel_[id].element;
  return exprs_.type_of({element == ElementType::Bool ? ElementType::UInt8 : element, lanes});
}

llvm::BasicBlock* StatementEmitter::new_block(const std::string& name) {
  return llvm::BasicBlock::Create(ir_.getContext(), name, &function_);
}

}  // namespace onnxc

#include "backends/llvm/entry_points.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <array>

#include "backends/llvm/statement_emitter.h"
#include "support/error.h"

namespace onnxc {
namespace {

constexpr unsigned kGlobalAddressSpace = 1;
constexpr unsigned kSharedAddressSpace = 3;

/// A CPU block has one thread, so its shared memory is just more scratch memory.
void add_cpu_buffers(StatementEmitter& emitter, const Kernel& kernel, llvm::Value* arguments,
                     llvm::Value* scratch) {
  llvm::IRBuilder<>& ir = emitter.ir();
  unsigned slot = 0;
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const Buffer& buffer = kernel.buffers[i];
    if (buffer.space == MemorySpace::Argument) {
      emitter.add_buffer(ir.CreateLoad(
          ir.getPtrTy(), ir.CreateConstGEP1_32(ir.getInt64Ty(), arguments, slot++), buffer.name));
      continue;
    }
    const int64_t space_start =
        buffer.space == MemorySpace::Shared ? kernel.bytes_in(MemorySpace::Scratch) : 0;
    emitter.add_buffer(ir.CreateConstGEP1_64(
        ir.getInt8Ty(), scratch, space_start + kernel.start_of(static_cast<BufferId>(i)),
        buffer.name));
  }
}

void bind_cpu_block_index(StatementEmitter& emitter, const Kernel& kernel, llvm::Value* block) {
  for (int axis = 0; axis < 3; ++axis) {
    if (kernel.grid[axis] == 1) continue;
    llvm::Value* extent = llvm::ConstantInt::get(block->getType(), kernel.grid[axis]);
    const bool is_last = element_count(std::span(kernel.grid).subspan(axis + 1)) == 1;
    emitter.bind(kernel.block_index[axis],
                 is_last ? block : emitter.ir().CreateURem(block, extent));
    if (!is_last) block = emitter.ir().CreateUDiv(block, extent);
  }
}

llvm::Value* make_gpu_buffer(llvm::IRBuilder<>& ir, const Kernel& kernel, const Buffer& buffer,
                             llvm::Module& module) {
  llvm::Type* type = llvm::ArrayType::get(ir.getInt8Ty(), buffer.size * byte_size(buffer.element));
  if (buffer.space == MemorySpace::Scratch) {
    llvm::AllocaInst* local = ir.CreateAlloca(type, nullptr, buffer.name);
    local->setAlignment(llvm::Align(kBufferAlignment));
    return local;
  }
  auto* shared =
      new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::InternalLinkage,
                               llvm::UndefValue::get(type), kernel.name + "_" + buffer.name,
                               nullptr, llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
  shared->setAlignment(llvm::Align(kBufferAlignment));
  return shared;
}

void annotate(llvm::Function& function, const char* name, int64_t value) {
  llvm::LLVMContext& context = function.getContext();
  llvm::Constant* number = llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), value);
  function.getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(
          context, {llvm::ValueAsMetadata::get(&function), llvm::MDString::get(context, name),
                    llvm::ValueAsMetadata::get(number)}));
}

}  // namespace

llvm::Function* emit_cpu_kernel(const Kernel& kernel, const Target& target, llvm::Module& module) {
  check(kernel.block == Extents{1, 1, 1}, "a block has one thread on a CPU");
  llvm::IRBuilder<> types(module.getContext());
  auto* type = llvm::FunctionType::get(
      types.getVoidTy(),
      {types.getPtrTy(), types.getInt32Ty(), types.getInt32Ty(), types.getPtrTy()}, false);
  llvm::Function* function =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, kernel.name, module);
  function->addFnAttr("tune-cpu", target.schedule_for);
  function->addFnAttr("prefer-vector-width", std::to_string(8 * target.vector_bytes));

  llvm::IntegerType* index_type = module.getDataLayout().getIntPtrType(module.getContext());
  StatementEmitter emitter(kernel, target, *function, index_type);
  add_cpu_buffers(emitter, kernel, function->getArg(0), function->getArg(3));
  llvm::Value* first_block = emitter.ir().CreateZExt(function->getArg(1), index_type);
  emitter.emit_loop("block", first_block, emitter.ir().CreateZExt(function->getArg(2), index_type),
                    [&](llvm::Value* block) {
                      bind_cpu_block_index(emitter, kernel, block);
                      emitter.emit_block(kernel.body);
                    });
  emitter.ir().CreateRetVoid();
  return function;
}

llvm::Function* emit_ptx_kernel(const Kernel& kernel, const Target& target, llvm::Module& module) {
  llvm::IRBuilder<> types(module.getContext());
  std::vector<llvm::Type*> parameters;
  for (const Buffer& buffer : kernel.buffers)
    if (buffer.space == MemorySpace::Argument)
      parameters.push_back(types.getPtrTy(kGlobalAddressSpace));
  llvm::Function* function =
      llvm::Function::Create(llvm::FunctionType::get(types.getVoidTy(), parameters, false),
                             llvm::Function::ExternalLinkage, kernel.name, module);
  annotate(*function, "kernel", 1);
  // Given the block size, ptxas uses no more registers than a block of that size may have.
  annotate(*function, "maxntidx", kernel.block[0]);
  annotate(*function, "maxntidy", kernel.block[1]);
  annotate(*function, "maxntidz", kernel.block[2]);
  // Without a stated occupancy, ptxas saves registers by delaying the loads that we issued early.
  annotate(*function, "minctasm", kernel.min_occupancy);

  StatementEmitter emitter(kernel, target, *function, types.getInt32Ty());
  llvm::IRBuilder<>& ir = emitter.ir();
  for (unsigned next = 0; const Buffer& buffer : kernel.buffers)
    emitter.add_buffer(buffer.space == MemorySpace::Argument
                           ? function->getArg(next++)
                           : make_gpu_buffer(ir, kernel, buffer, module));

  using namespace llvm::Intrinsic;
  constexpr std::array kBlockIndex{nvvm_read_ptx_sreg_ctaid_x, nvvm_read_ptx_sreg_ctaid_y,
                                   nvvm_read_ptx_sreg_ctaid_z};
  constexpr std::array kThreadIndex{nvvm_read_ptx_sreg_tid_x, nvvm_read_ptx_sreg_tid_y,
                                    nvvm_read_ptx_sreg_tid_z};
  const auto bind_index = [&](const Expr& index, ID special_register, int64_t extent) {
    if (extent == 1) return;
    llvm::CallInst* value = ir.CreateIntrinsic(special_register, {}, {});
    value->addRangeRetAttr({llvm::APInt(32, 0), llvm::APInt(32, extent)});
    emitter.bind(index, value);
  };
  for (int axis = 0; axis < 3; ++axis) {
    bind_index(kernel.block_index[axis], kBlockIndex[axis], kernel.grid[axis]);
    bind_index(kernel.thread_index[axis], kThreadIndex[axis], kernel.block[axis]);
  }
  emitter.emit_block(kernel.body);
  ir.CreateRetVoid();
  return function;
}

}  // namespace onnxc

#include "backends/llvm/free_registers.h"

#include <fmt/format.h>
#include <llvm/IR/InlineAsm.h>

namespace onnxc {

const Statement* start_of_full_tile(const Block& block, const Target& target) {
  if (target.isa() != Isa::X86) return nullptr;
  int run = 0;
  for (const Statement& statement : block) {
    const auto* assign = std::get_if<Assign>(&statement.kind);
    run = assign != nullptr && assign->value.lanes() > 1 && assign->value.constant() ? run + 1 : 0;
    if (4 * run >= 3 * target.vector_registers) return &statement - (run - 1);
  }
  return nullptr;
}

void free_vector_registers(llvm::IRBuilder<>& ir, const Target& target) {
  std::string clobbers = "~{xmm0}";
  for (int number = 1; number < target.vector_registers; ++number)
    clobbers += fmt::format(",~{{xmm{}}}", number);
  ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), false), "", clobbers,
                                     /*hasSideEffects=*/true))
      ->setOnlyAccessesInaccessibleMemory();
}

}  // namespace onnxc

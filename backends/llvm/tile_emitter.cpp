#include "backends/llvm/tile_emitter.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <array>
#include <vector>

namespace onnxc {

llvm::Value* emit_multiply_tiles(llvm::IRBuilder<>& ir, llvm::Value* a, llvm::Value* b,
                                 llvm::Value* sums) {
  constexpr unsigned kSums = 4;
  const auto lanes_of = [](const llvm::Value* vector) {
    return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
  };
  std::vector<llvm::Value*> registers;
  for (llvm::Value* halves : {a, b})
    for (int lane = 0; lane < lanes_of(halves); lane += 2)
      registers.push_back(
          ir.CreateBitCast(ir.CreateShuffleVector(halves, std::array{lane, lane + 1}),
                           llvm::FixedVectorType::get(ir.getHalfTy(), 2)));
  for (unsigned lane = 0; lane < kSums; ++lane)
    registers.push_back(ir.CreateExtractElement(sums, lane));

  llvm::Value* results =
      ir.CreateIntrinsic(lanes_of(b) == 2 ? llvm::Intrinsic::nvvm_mma_m16n8k8_row_col_f32_f32
                                          : llvm::Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32,
                         {}, registers);
  for (unsigned lane = 0; lane < kSums; ++lane)
    sums = ir.CreateInsertElement(sums, ir.CreateExtractValue(results, lane), lane);
  return sums;
}

}  // namespace onnxc

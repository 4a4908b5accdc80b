#include "backends/llvm/warp_emitter.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <array>
#include <vector>

namespace onnxc {

llvm::Value* emit_mma(llvm::IRBuilder<>& ir, llvm::Value* a, llvm::Value* b,
                      llvm::Value* accumulators) {
  constexpr unsigned kAccumulators = 4;
  const auto lanes_of = [](const llvm::Value* vector) {
    return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
  };
  std::vector<llvm::Value*> registers;
  for (llvm::Value* halves : {a, b})
    for (int lane = 0; lane < lanes_of(halves); lane += 2)
      registers.push_back(
          ir.CreateBitCast(ir.CreateShuffleVector(halves, std::array{lane, lane + 1}),
                           llvm::FixedVectorType::get(ir.getHalfTy(), 2)));
  for (unsigned lane = 0; lane < kAccumulators; ++lane)
    registers.push_back(ir.CreateExtractElement(accumulators, lane));

  llvm::Value* results =
      ir.CreateIntrinsic(lanes_of(b) == 2 ? llvm::Intrinsic::nvvm_mma_m16n8k8_row_col_f32_f32
                                          : llvm::Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32,
                         {}, registers);
  for (unsigned lane = 0; lane < kAccumulators; ++lane)
    accumulators = ir.CreateInsertElement(accumulators, ir.CreateExtractValue(results, lane), lane);
  return accumulators;
}

llvm::Value* emit_warp_shuffle(llvm::IRBuilder<>& ir, llvm::Value* value, int lane_mask) {
  constexpr uint32_t kAllLanes = 0xFFFFFFFF;
  constexpr uint32_t kLastLane = 31;
  return ir.CreateIntrinsic(
      value->getType()->isFloatTy() ? llvm::Intrinsic::nvvm_shfl_sync_bfly_f32
                                    : llvm::Intrinsic::nvvm_shfl_sync_bfly_i32,
      {}, {ir.getInt32(kAllLanes), value, ir.getInt32(lane_mask), ir.getInt32(kLastLane)});
}

}  // namespace onnxc

#pragma once

// These functions emit the PTX instructions that all threads of a warp execute together.

#include <llvm/IR/IRBuilder.h>

namespace onnxc {

/// Emits an Mma as `mma.sync`, and returns the updated accumulators.
llvm::Value* emit_mma(llvm::IRBuilder<>& ir, llvm::Value* a, llvm::Value* b,
                      llvm::Value* accumulators);

/// Emits a SubgroupShuffle as `shfl.sync.bfly`, which every GPU has from PTX 6.0 on.
llvm::Value* emit_warp_shuffle(llvm::IRBuilder<>& ir, llvm::Value* value, int lane_mask);

}  // namespace onnxc

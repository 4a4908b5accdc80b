#pragma once

#include <llvm/IR/IRBuilder.h>

namespace onnxc {

/// A MultiplyTiles as PTX's `mma.sync`.
llvm::Value* emit_multiply_tiles(llvm::IRBuilder<>& ir, llvm::Value* a, llvm::Value* b,
                                 llvm::Value* sums);

}  // namespace onnxc

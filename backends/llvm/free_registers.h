#pragma once

// A register tile on x86 may need every vector register. If the code around it uses one constant
// both before and after, LLVM tends to keep that in a register throughout, and to spill the tile's
// operands at every step instead, which can take a third longer. So such a tile starts by telling
// LLVM that all vector registers are lost.

#include <llvm/IR/IRBuilder.h>

#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

/// Returns the first of the statements that zero a tile's accumulators, if those take three
/// quarters of an x86 core's registers. Otherwise it returns null.
const Statement* start_of_full_tile(const Block& block, const Target& target);

/// Emits no instruction, but no value stays in a vector register across this point.
void free_vector_registers(llvm::IRBuilder<>& ir, const Target& target);

}  // namespace onnxc

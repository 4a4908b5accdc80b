#pragma once

#include <variant>
#include <vector>

#include "ir/kernel.h"

namespace onnxc {

/// A step runs a statement, or computes an expression ahead of the statement that uses it.
using EmissionStep = std::variant<const Statement*, Expr>;

/// Orders a block's work so that its long formulas advance together, each a link behind the last:
///
///     as written     a1 a2 a3 store a   b1 b2 b3 store b   c1 c2 c3 store c
///     interleaved    a1   a2 b1   a3 b2 c1 store a   b3 c2 store b   c3 store c
///
/// An activation such as SiLU is a chain of some twenty instructions, each of which waits for the
/// one before. A core looks only a few such chains ahead, so one after another they leave half of
/// its pipes idle. That costs more than the registers that they spill together. No result changes,
/// since the same operations get the same operands.
std::vector<EmissionStep> interleave_chains(const Block& block);

}  // namespace onnxc

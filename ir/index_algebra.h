#pragma once

// What the builders of Expr know about Index arithmetic. Three things in the compiler rest on it:
// intervals remove the bounds checks that cannot fail, ramps reveal dense vector accesses, and
// literals float to the top of a sum, where they become an instruction's displacement.

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// The smallest interval that holds both.
Interval hull(Interval a, Interval b);

/// An interval that holds the result of an operation that gives an Index.
Interval bounds_of(Op op, const std::vector<Expr>& operands);

/// A simpler equal of the operation, if it is one on indices and there is one. The operands have
/// equal lanes and are simplified already.
std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands);

}  // namespace onnxc

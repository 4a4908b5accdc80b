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

/// A scalar index as `sum(factor * coefficient) + constant`, where no factor is a sum or a
/// multiple.
struct LinearForm {
  std::vector<std::pair<Expr, int64_t>> terms;
  int64_t constant = 0;
};
LinearForm linear_form(const Expr& index);

/// The largest number that a scalar index is plainly a multiple of; 0 if the index is 0.
int64_t known_divisor(const Expr& index);

/// A simpler equal of the operation, if it is one on indices and there is one. The operands have
/// equal lanes and are simplified already.
std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands);

}  // namespace onnxc

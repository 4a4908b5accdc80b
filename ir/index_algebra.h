#pragma once

// These functions simplify Index arithmetic for the builders of Expr. The compiler relies on three
// results: intervals remove the bounds checks that cannot fail, ramps reveal dense vector accesses,
// and literals move to the top of a sum, where they become an instruction's displacement.

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// Returns an interval that holds the result of an operation of type Index.
Interval bounds_of(Op op, const std::vector<Expr>& operands);

/// A LinearForm writes a scalar index as `sum(factor * coefficient) + constant`, where no factor is
/// itself a sum or a multiple.
struct LinearForm {
  std::vector<std::pair<Expr, int64_t>> terms;
  int64_t constant = 0;
};
LinearForm linear_form(const Expr& index);

/// A Displaced splits an index into `variable + constant`.
struct Displaced {
  Expr variable;
  int64_t constant;
};
Displaced as_displaced(const Expr& index);

/// Returns the largest number that is known to divide a scalar index, or 0 if the index is 0.
int64_t known_divisor(const Expr& index);

/// Returns a simpler form of an operation on indices, if there is one. The operands must have equal
/// lanes and be simplified already.
std::optional<Expr> simplify_index(Op op, const std::vector<Expr>& operands);

}  // namespace onnxc

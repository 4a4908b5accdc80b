#pragma once

// These functions do for indices with open extents what intervals do for fixed ones: they show that
// `i < n` for a counter `i` of a loop up to `n`, and so remove bounds checks. The builders of Expr
// call them.

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// Spells an open extent as sums and products of Size leaves.
Expr spell_extent(const Extent& extent);

/// Computes `Expr::range` of an open index from those of its operands.
Range infer_range(const Expr& index);

/// Returns whether every lane of `a` is known to be at most that of `b`, less `gap`.
bool always_below(const Expr& a, const Expr& b, int64_t gap);

/// Returns a simpler form of an operation on two indices, of which at least one is open.
std::optional<Expr> simplify_open_index(Op op, const Expr& a, const Expr& b);

}  // namespace onnxc

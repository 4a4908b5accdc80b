#pragma once

// These functions restate operations that a target lacks in terms of operations that it has.

#include <optional>

#include "ir/expr.h"

namespace onnxc {

/// Expands the operations for which armv7 would call a library: rounding, and conversions between
/// floats and 64-bit integers. Returns nothing for any other.
std::optional<Expr> expand_for_armv7(const Expr& expr);

/// Expands a Cast between Float16 and Float32 into bit arithmetic, or else returns nothing. The
/// result is right even where subnormal Float32 values are flushed to zero.
std::optional<Expr> expand_half_cast(const Expr& expr);

/// Expands a Cast from Float32 to Int64 into one to Int32 and a shift, or else returns nothing.
std::optional<Expr> expand_wide_integer_cast(const Expr& expr);

/// Expands a DotAdd into multiply-adds.
Expr expand_dot_add(const Expr& dot);
/// Splits a DotAdd into two of half the lanes.
Expr split_dot_add(const Expr& dot);
/// Expands a PairSums into multiply-adds of Int16.
Expr expand_pair_sums(const Expr& sums);

/// If an Int32 is visibly the widening of a narrower integer, returns that integer as an Int16.
std::optional<Expr> short_behind(const Expr& integer);

}  // namespace onnxc

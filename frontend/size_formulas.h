#pragma once

// Models compute sizes with ordinary operators, in integers and in floats. These functions convert
// between the expressions of such arithmetic and extents.

#include <optional>

#include "ir/expr.h"

namespace onnxc {

/// Returns whether a formula reads no tensor, so that it depends on nothing but sizes.
bool reads_nothing(const Expr& formula);

/// Returns the value of a formula that is made only of constants.
std::optional<Scalar> constant_of(const Expr& formula);

/// Returns the extent that an integer or Bool formula equals, if there is one. Sizes are assumed
/// not to overflow 32-bit integers, and to be small enough for float32 to count them exactly.
std::optional<Extent> extent_of_formula(const Expr& formula);

/// Spells an extent as a number of `type`. The arithmetic has 64 bits on every target.
Expr formula_of(const Extent& extent, ElementType type = ElementType::Int64);

/// Converts a number to an Index, which keeps its formula in sizes if it has one.
Expr index_of(const Expr& number);

}  // namespace onnxc

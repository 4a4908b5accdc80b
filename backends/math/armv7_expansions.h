#pragma once

#include <optional>

#include "ir/expr.h"

namespace onnxc {

/// If armv7 would call a library for the operation at the top of `expr`, the same value from
/// operations that it has: rounding, and conversions between floats and 64-bit integers.
std::optional<Expr> expand_for_armv7(const Expr& expr);

}  // namespace onnxc

#pragma once

#include <optional>

#include "ir/expr.h"

namespace onnxc::opencl {

/// Returns whether this is a vector of 64-bit integers that overflows a Midgard's register. Mesa
/// crashes if one of those is a constant.
bool is_wide_integer_vector(ExprType type);

/// Rewrites an operation whose OpenCL C operator has other semantics: min and max drop NaN, signed
/// arithmetic need not wrap, and narrow integers are promoted as scalars but not as vectors.
std::optional<Expr> legalize(Op op, const Expr& expr);

}  // namespace onnxc::opencl

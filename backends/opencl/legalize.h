#pragma once

#include <optional>

#include "ir/expr.h"

namespace onnxc::opencl {

/// Rewrites an operation whose OpenCL C operator has other semantics: min and max drop NaN, signed
/// arithmetic need not wrap, and narrow integers are promoted as scalars but not as vectors.
std::optional<Expr> legalize(Op op, const Expr& expr);

}  // namespace onnxc::opencl

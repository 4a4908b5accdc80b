#pragma once

#include <optional>

#include "ir/expr.h"

namespace onnxc::opencl {

/// An equal expression in plainer terms, if OpenCL C's own operator would not mean what the
/// operation does: its min and max drop NaN, its signed arithmetic may not wrap, and its
/// narrow integers are promoted as scalars but not as vectors.
std::optional<Expr> legalize(Op op, const Expr& expr);

}  // namespace onnxc::opencl

#pragma once

#include <optional>

#include "ir/expr.h"

namespace onnxc {

/// If `expr` is a Cast between Float16 and Float32, the same value from a Bitcast of the Float16
/// and plain arithmetic, for targets that have no such instruction. It is right even where
/// subnormal Float32 values are flushed to zero.
std::optional<Expr> expand_half_cast(const Expr& expr);

}  // namespace onnxc

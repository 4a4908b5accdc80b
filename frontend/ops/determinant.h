#pragma once

#include "frontend/op_builder.h"

namespace onnxc {

/// Computes the determinant of each matrix in `x` by Gaussian elimination. Throws UserError unless
/// the matrices are square.
ValueId determinant_of(OpBuilder& b, ValueId x);

}  // namespace onnxc

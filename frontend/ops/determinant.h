#pragma once

#include "frontend/fixed_builder.h"

namespace onnxc {

/// Computes the determinant of each matrix in `x` by Gaussian elimination. Throws UserError unless
/// the matrices are square.
ValueId determinant_of(FixedBuilder& b, ValueId x);

}  // namespace onnxc

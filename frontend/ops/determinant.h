#pragma once

#include "ir/graph_builder.h"

namespace onnxc {

/// Computes the determinant of each matrix in `x` by Gaussian elimination. Throws UserError unless
/// the matrices are square.
ValueId determinant_of(GraphBuilder& b, ValueId x);

}  // namespace onnxc

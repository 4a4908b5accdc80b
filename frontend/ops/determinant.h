#pragma once

#include "ir/graph_builder.h"

namespace onnxc {

/// Of each matrix in `x`, by Gaussian elimination. Throws UserError unless they are square.
ValueId determinant_of(GraphBuilder& b, ValueId x);

}  // namespace onnxc

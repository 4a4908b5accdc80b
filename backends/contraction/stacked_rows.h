#pragma once

#include "backends/contraction/contraction.h"

namespace onnxc {

/// Matrices that share their B are one tall matrix, which wastes fewer rows of its tiles and reads
/// B less often. Any other product is returned as it is.
Contraction with_stacked_rows(Contraction matmul, const Shape& b_shape);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Moves the division of a Quantize into the scales of its input, so `(sum * a + bias) / c` becomes
/// `sum * (a / c) + bias / c`. The input must be scaled integers, which may be summed with each
/// other or a bias, clipped and scaled again. A result within a rounding error of a tie may then
/// round the other way, as in ONNX Runtime's quantised operators.
void fold_scales(Graph& graph);

}  // namespace onnxc

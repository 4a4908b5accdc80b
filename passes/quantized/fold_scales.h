#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Where a quantiser is given scaled integers, summed with each other or a bias and perhaps
/// clipped, moves its division into their scales: `(sum * a + bias) / c` becomes `sum * (a / c) +
/// bias / c`. A result within a rounding error of a tie may then round the other way, as in ONNX
/// Runtime's quantised operators.
void fold_scales(Graph& graph);

}  // namespace onnxc

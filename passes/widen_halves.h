#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Computes in Float32 what the graph computes in Float16, so that it is folded and fused like any
/// other, and no sum overflows between two nodes. Inputs, outputs, what is only moved and what a
/// Cast has rounded stay Float16. All other results are marked `was_half`, for `store_halves`.
/// What is compared, or made a whole number, is rounded first, as the model would have it.
///
/// Afterwards expressions use Float16 only as kernels may, and only Maps and views give it.
void widen_halves(Graph& graph);

/// `x` rounded to Float16, with no Cast if it only selects among values that were widened from it.
Expr to_half(const Expr& x);

}  // namespace onnxc

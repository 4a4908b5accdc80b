#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Computes in Float32 what the graph computes in Float16, so that the graph is folded and fused
/// like any other and no sum overflows between two nodes. Inputs, outputs, values that are only
/// moved and values that a Cast has rounded stay Float16. All other results are marked `was_half`
/// for `store_halves`. A value that is compared or made a whole number is rounded first, as in the
/// model.
///
/// Afterwards expressions use Float16 only as kernels may, and only Maps and views produce it.
void widen_halves(Graph& graph);

/// Rounds `x` to Float16. No Cast is added if `x` only selects among values widened from Float16.
Expr to_half(const Expr& x);

}  // namespace onnxc

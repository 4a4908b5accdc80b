#pragma once

#include "ir/graph.h"

namespace onnxc {

/// A transformer that classifies reads only one token of its last layer, yet the model computes
/// them all. Where every reader of a tensor takes the same coordinate of an axis, this pass makes
/// the products and reductions before it compute only that slice:
///
///     norm(x + gelu(x * W1) * W2)[0]   ->   norm(x[0] + gelu(x[0] * W1) * W2)
///
/// The coordinate must be at a fixed distance from either end of its axis. The pass must run before
/// layouts are chosen, and leaves dead nodes behind.
void compute_picked_rows(Graph& graph);

}  // namespace onnxc

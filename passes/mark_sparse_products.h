#pragma once

#include "ir/graph.h"

namespace onnxc {

/// A ReLU leaves about half of a trained network's activations at zero, and a product with zero
/// adds nothing. This pass sets `may_skip_zeros` on the float32 matrix products and pointwise
/// convolutions whose first factor comes from a ReLU, and whose weights are constant and finite. A
/// weight that is not would make a NaN of a zero. The flag therefore changes no result, whatever
/// the first factor holds in a run.
void mark_sparse_products(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Folds the per-channel constant scales and shifts that follow a convolution, which is what a bias
/// and a BatchNorm are by now, into new weights and one bias. Needs constants folded; leaves dead
/// constants behind.
void fold_batch_norm(Graph& graph);

}  // namespace onnxc

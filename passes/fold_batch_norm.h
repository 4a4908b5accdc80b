#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Folds the constant per-channel scales and shifts that follow a convolution, such as a bias and a
/// BatchNorm, into new weights and one bias. The pass needs constants folded, and leaves dead
/// constants behind.
void fold_batch_norm(Graph& graph);

}  // namespace onnxc

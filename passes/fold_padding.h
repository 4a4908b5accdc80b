#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Folds an explicit zero padding into the padding of the convolution or summing pool that reads
/// it. The pass leaves dead nodes behind.
void fold_padding(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Lets a convolution or summing pool whose input is padded with zeros read the unpadded tensor,
/// with a wider padding of its own. Leaves dead nodes behind.
void fold_padding(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Merges each chain of Maps that add tensors, and add, multiply or divide by constants, into
/// multiply-adds. The zero point that is added after a rounding joins them too:
///
///     round((x / 6 * a + b) * inverse) + zero    ->    round(x * factor + offset)
///
/// Beside the short products of bytes such chains take much of a layer's time. Merging them changes
/// the last bits of floats, and which way a tie rounds, so it is only for models that the user has
/// asked to be quantised. Values that come from no Conv or MatMul, such as coordinates, are left as
/// they are. The pass runs after `lower_quantization`.
void merge_affine_maps(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Replaces each node whose inputs are all constant by its result, and frees the constants that
/// only such nodes read. A result far larger than its inputs, such as a big Expand, stays a node,
/// because computing it costs less than loading it.
///
/// A check of constant indices is dropped if it passes, and throws UserError if it fails.
///
/// A Dequantize of bytes is kept, and so is all that depends on it. Folding before the quantisation
/// passes therefore makes scales constant and leaves weights quantised. A decoder is kept too.
void fold_constants(Graph& graph);

/// Marks the constants, and the values that are computed from constants alone.
PerValue<bool> find_known_values(const Graph& graph);

/// Returns whether a constant of `result_bytes` is small enough to replace constants of
/// `input_bytes` in an artifact.
bool is_worth_storing(int64_t result_bytes, int64_t input_bytes);

}  // namespace onnxc

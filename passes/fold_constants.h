#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Replaces each node whose inputs are all constant by its result, and frees the constants that
/// only such nodes read. A result far larger than its inputs, such as a big Expand, stays a node:
/// computing it costs less than loading it.
///
/// A Scatter that replaces at constant places, which is how a slice is assigned to, becomes a Map.
void fold_constants(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// Makes every Reshape and Concat a view, which needs no kernel. A Reshape shares its input's
/// bytes, and the parts of a Concat are computed directly at their offsets within it. On a CPU, a
/// slice that would need a copy of its own becomes a SliceView.
///
/// A value can have only one fixed location: a graph input, a constant, a graph output, a slot of a
/// Concat or a part of a sliced value. A second such use gets a copy. A Concat becomes a Map if its
/// parts are not contiguous in its layout, or not aligned as the target needs. The pass needs
/// layouts chosen. On a CPU it puts the batch inside those that have views of their channels.
///
/// A state is the one input that can be a part of a Concat. An append to it then copies nothing.
void make_views(Graph& graph, const Target& target);

}  // namespace onnxc

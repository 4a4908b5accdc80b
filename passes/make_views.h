#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// Makes every Reshape and Concat a view, which needs no kernel: a Reshape shares its input's
/// bytes, and the parts of a Concat are computed in their place within it.
///
/// Bytes can have only one fixed place, be it a graph input, a constant, a graph output or a slot
/// of a Concat, so a second claim on them gets a copy. A Concat whose parts are not contiguous in
/// its layout, or not aligned as the target needs, becomes a Map. Needs layouts chosen.
void make_views(Graph& graph, const Target& target);

}  // namespace onnxc

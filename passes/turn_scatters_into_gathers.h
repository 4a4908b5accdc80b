#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Turns a Scatter that overwrites constant indices into a Map, which can be fused. Exporters write
/// an assignment to a slice as such a Scatter. The pass needs constants folded.
void turn_scatters_into_gathers(Graph& graph);

}  // namespace onnxc

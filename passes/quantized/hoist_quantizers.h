#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Quantises before a Concat, Reshape or max pool instead of after it. The results are the same,
/// but the work joins the epilogue of the layer before, and only narrow integers reach memory.
void hoist_quantizers(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Where Maps make narrow integers of nothing but one 8-bit tensor, element by element and at some
/// cost, looks them up in a table of 256 instead. That is a quantised sigmoid, SiLU or GELU.
void tabulate_activations(Graph& graph);

}  // namespace onnxc

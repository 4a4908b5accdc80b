#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Replaces a costly elementwise function from one 8-bit tensor to narrow integers by a lookup in a
/// table of 256 entries. Quantised sigmoid, SiLU and GELU are such functions, and so is a chain of
/// several requantisations.
void tabulate_activations(Graph& graph);

}  // namespace onnxc

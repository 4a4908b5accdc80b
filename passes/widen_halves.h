#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Computes in Float32 what the graph computes in Float16, so that it gets the same templates and
/// no sum overflows between two nodes. Inputs, outputs, what is only moved and what a Cast has
/// rounded stay Float16; all other results are no longer rounded.
///
/// Afterwards expressions use Float16 only as kernels may, and only Maps and views give it.
void widen_halves(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Lets a Scatter write into a state's own memory, if its result is the state's next value and
/// nothing else reads the old one. A run that fails must leave its state unchanged, so no check or
/// size from data may follow such a Scatter. The pass needs views made.
void scatter_in_place(Graph& graph);

}  // namespace onnxc

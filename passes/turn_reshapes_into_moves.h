#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Turns a Reshape of a move's result into a move, if it keeps the last axis. A move is a Map that
/// only copies elements. A chain of transposes, slices and reshapes then fuses into one copy, or
/// into its reader. A Reshape within an attention becomes a move too, so that its
/// scores need not be stored. The pass needs layouts chosen.
void turn_reshapes_into_moves(Graph& graph);

}  // namespace onnxc

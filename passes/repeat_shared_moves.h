#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Gives each reader of a move its own copy of that move, so that each pair can fuse. A move is a
/// Map that only copies elements. The readers must be moves too, and together take no more elements
/// than the shared one has, as the slices of a Split do. A decoder is repeated likewise. The pass
/// needs layouts chosen, and leaves dead nodes behind.
void repeat_shared_moves(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Lets a run of transposes, slices and reshapes fuse into one copy, or into what reads it.
///
/// A move whose readers together take no more than its elements, as the slices of a Split do, is
/// repeated for each of them. A Reshape of a move's result becomes a move itself, if it keeps the
/// last axis. Needs layouts chosen, and leaves dead nodes behind.
void chain_moves(Graph& graph);

}  // namespace onnxc

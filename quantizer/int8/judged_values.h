#pragma once

#include <set>

#include "ir/graph.h"

namespace onnxc {

/// Returns the tensors by whose error the node at `position` is judged. Those are the outputs that
/// it reaches, with two refinements:
///
/// - A decision, such as a threshold, an argmax or the suppression of boxes, hides small errors and
///   makes large ones at random. The tensors before it are judged instead of those after it, and so
///   is a threshold's own mask.
/// - The parts of a Concat are judged one by one, or a detector's coordinates would drown its
///   scores.
std::set<ValueId> judged_values(const Graph& graph, size_t position);

}  // namespace onnxc

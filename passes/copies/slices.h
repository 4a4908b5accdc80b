#pragma once

#include <optional>

#include "ir/graph.h"

namespace onnxc {

/// Returns the axis and the start if `node` is a Map that only takes a range of one axis, which
/// starts at a constant and is known to lie within its input.
std::optional<SliceView> as_slice(const Graph& graph, const Node& node);

}  // namespace onnxc

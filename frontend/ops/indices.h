#pragma once

// Indices that a tensor holds, as gathers and scatters take them.

#include <span>

#include "ir/graph_builder.h"

namespace onnxc {

/// An index that a tensor holds, as a coordinate. A negative one counts from the end.
Expr coordinate_of(const Expr& index, int64_t extent);
/// Checks constant indices, of which number `i` selects along an axis of `extents[i % size]`.
void require_in_range(const GraphBuilder& b, ValueId indices, std::span<const int64_t> extents);

}  // namespace onnxc

#pragma once

// Transposing, cutting and joining tensors.

#include "frontend/axes.h"
#include "ir/graph_builder.h"

namespace onnxc {

/// Axis `i` of the result is axis `order[i]` of `x`.
ValueId transposed(GraphBuilder& b, ValueId x, const Axes& order);

/// `slices` has one entry for each axis.
ValueId sliced(GraphBuilder& b, ValueId x, const std::vector<Slice>& slices);
/// `x` with only `slice` of one axis.
ValueId sliced(GraphBuilder& b, ValueId x, int axis, Slice slice);
/// `x` at `index` of an axis, without that axis.
ValueId slice_at(GraphBuilder& b, ValueId x, int axis, int64_t index);
/// Throws UserError unless the parts have one element type and differ only along `axis`.
ValueId concatenated(GraphBuilder& b, const std::vector<ValueId>& parts, int64_t axis);
/// The same, along a new axis.
ValueId stacked(GraphBuilder& b, std::vector<ValueId> parts, int64_t axis);

/// Throws UserError unless parts of these lengths make up an axis of `extent`.
void require_partition(std::span<const int64_t> lengths, int64_t extent);

}  // namespace onnxc

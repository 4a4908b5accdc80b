#pragma once

// These helpers transpose, cut and join tensors.

#include "frontend/axes.h"
#include "frontend/op_builder.h"

namespace onnxc {

/// A Slice picks `count` indices: `start`, `start + step`, and so on. The start and the step are
/// Indices, which may read data.
struct Slice {
  Expr start = 0;
  Expr step = 1;
  Extent count = 0;
};

/// Returns, for each axis, the slice that takes all of it.
std::vector<Slice> whole_axes(const Shape& shape);

/// Resolves `start:end:step` on an axis. Negative bounds count from the end, and all bounds are
/// clamped to the axis.
Slice resolve_slice(OpBuilder& b, const Extent& extent, const Expr& start, const Expr& end,
                    const Expr& step);

/// Axis `i` of the result is axis `order[i]` of `x`.
ValueId transposed(OpBuilder& b, ValueId x, const Axes& order);
/// These two move the channels of an image, whose first axis is the batch.
ValueId with_channels_first(OpBuilder& b, ValueId image);
ValueId with_channels_last(OpBuilder& b, ValueId image);

/// Slices every axis of `x`; `slices` has one entry for each.
ValueId sliced(OpBuilder& b, ValueId x, const std::vector<Slice>& slices);
/// Slices one axis of `x`, and keeps the others whole.
ValueId sliced(OpBuilder& b, ValueId x, int axis, const Slice& slice);
/// Picks one `index` of an axis of `x`, and removes that axis.
ValueId slice_at(OpBuilder& b, ValueId x, int axis, const Expr& index);
/// Concatenates the parts. Throws UserError unless they have one element type and differ only along
/// `axis`.
ValueId concatenated(OpBuilder& b, std::vector<ValueId> parts, int64_t axis);
/// Joins parts of equal type and shape along a new axis.
ValueId stacked(OpBuilder& b, std::vector<ValueId> parts, int64_t axis);

/// Cuts an axis of `x` into parts. Their lengths must add up to its extent.
std::vector<ValueId> parts_of(OpBuilder& b, ValueId x, int axis, const Shape& lengths);

}  // namespace onnxc

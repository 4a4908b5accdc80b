#pragma once

// These helpers transpose, cut and join tensors.

#include "frontend/axes.h"
#include "frontend/fixed_builder.h"

namespace onnxc {

/// Axis `i` of the result is axis `order[i]` of `x`.
ValueId transposed(FixedBuilder& b, ValueId x, const Axes& order);

/// Slices every axis of `x`; `slices` has one entry for each.
ValueId sliced(FixedBuilder& b, ValueId x, const std::vector<Slice>& slices);
/// Slices one axis of `x`, and keeps the others whole.
ValueId sliced(FixedBuilder& b, ValueId x, int axis, Slice slice);
/// Picks one `index` of an axis of `x`, and removes that axis.
ValueId slice_at(FixedBuilder& b, ValueId x, int axis, int64_t index);
/// Concatenates the parts. Throws UserError unless they have one element type and differ only along
/// `axis`.
ValueId concatenated(FixedBuilder& b, const std::vector<ValueId>& parts, int64_t axis);
/// Joins parts of equal type and shape along a new axis.
ValueId stacked(FixedBuilder& b, std::vector<ValueId> parts, int64_t axis);

/// Throws UserError unless parts of these lengths make up an axis of `extent`.
void require_partition(std::span<const int64_t> lengths, int64_t extent);

}  // namespace onnxc

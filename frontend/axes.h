#pragma once

// These functions resolve ONNX's axis numbers. Each throws UserError for a bad one.

#include <cstdint>
#include <span>
#include <vector>

namespace onnxc {

/// Axes lists distinct axes of one tensor, where 0 is the outermost.
using Axes = std::vector<int>;

/// A negative `axis` counts from the end.
int resolve_axis(int64_t axis, int rank);
/// Resolves each of the axes, and keeps their order.
Axes resolve_axes(std::span<const int64_t> axes, int rank);
/// Returns the axes from `first` up to `end`, which is excluded.
Axes axes_between(int first, int end);
bool contains(const Axes& axes, int axis);

}  // namespace onnxc

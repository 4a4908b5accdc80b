#pragma once

// These functions resolve ONNX's axis numbers and slices. Each throws UserError for a bad one.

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

/// A Slice picks `count` indices: `start`, `start + step`, and so on.
struct Slice {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

/// Returns, for each axis, the slice that takes all of it.
std::vector<Slice> whole_axes(std::span<const int64_t> shape);

/// Resolves `start:end:step` on an axis. Negative bounds count from the end, and all bounds are
/// clamped to the axis.
Slice resolve_slice(int64_t extent, int64_t start, int64_t end, int64_t step = 1);

}  // namespace onnxc

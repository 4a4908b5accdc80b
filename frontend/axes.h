#pragma once

// ONNX's ways of naming axes and parts of them. Each routine throws UserError for a bad one.

#include <cstdint>
#include <span>
#include <vector>

namespace onnxc {

/// Distinct axes of one tensor, counted from the outermost.
using Axes = std::vector<int>;

/// A negative `axis` counts from the end.
int resolve_axis(int64_t axis, int rank);
/// Keeps their order.
Axes resolve_axes(std::span<const int64_t> axes, int rank);
/// `first`, ..., `end - 1`.
Axes axes_between(int first, int end);
bool contains(const Axes& axes, int axis);

/// The indices `start`, `start + step`, ..., of which there are `count`.
struct Slice {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

/// All of each axis.
std::vector<Slice> whole_axes(std::span<const int64_t> shape);

/// `start:end:step` of an axis. Negative bounds count from the end, and all are clamped to it.
Slice resolve_slice(int64_t extent, int64_t start, int64_t end, int64_t step = 1);

}  // namespace onnxc

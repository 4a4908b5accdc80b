#include "frontend/axes.h"

#include <algorithm>
#include <numeric>

#include "frontend/messages.h"
#include "ir/type.h"

namespace onnxc {

int resolve_axis(int64_t axis, int rank) {
  require(-rank <= axis && axis < rank, "there is no axis {} in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes resolve_axes(std::span<const int64_t> axes, int rank) {
  Axes resolved;
  std::vector<bool> is_named(rank);
  for (int64_t given : axes) {
    const int axis = resolve_axis(given, rank);
    if (is_named[axis]) throw UserError("the axes {} name axis {} twice", to_string(axes), axis);
    is_named[axis] = true;
    resolved.push_back(axis);
  }
  return resolved;
}

Axes axes_between(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

bool contains(const Axes& axes, int axis) { return std::ranges::find(axes, axis) != axes.end(); }

std::vector<Slice> whole_axes(std::span<const int64_t> shape) {
  std::vector<Slice> slices;
  slices.reserve(shape.size());
  for (int64_t extent : shape) slices.push_back({.count = extent});
  return slices;
}

Slice resolve_slice(int64_t extent, int64_t start, int64_t end, int64_t step) {
  require(step != 0, "a slice's step must not be 0");
  if (extent == 0) return {};
  // A step beyond the extent picks the same elements, and clamping it prevents overflow.
  step = std::clamp(step, -extent, extent);
  const auto bound = [&](int64_t index, int64_t low, int64_t high) {
    return std::clamp(index < 0 ? index + extent : index, low, high);
  };
  start = bound(start, 0, step > 0 ? extent : extent - 1);
  const int64_t distance =
      step > 0 ? bound(end, 0, extent) - start : start - bound(end, -1, extent - 1);
  return {start, step, ceil_div(std::max<int64_t>(distance, 0), std::abs(step))};
}

}  // namespace onnxc

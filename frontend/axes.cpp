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

}  // namespace onnxc

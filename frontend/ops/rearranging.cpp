#include "frontend/ops/rearranging.h"

#include <algorithm>
#include <utility>

#include "frontend/checked.h"
#include "frontend/messages.h"

namespace onnxc {

ValueId transposed(FixedBuilder& b, ValueId x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  const FixedShape source = b.shape(x);
  FixedShape shape;
  for (int axis : order) shape.push_back(source[axis]);
  return b.map(shape, [&](const Coordinates& at) {
    Coordinates from = at;
    for (size_t axis = 0; axis < order.size(); ++axis) from[order[axis]] = at[axis];
    return b.read(x, from);
  });
}

ValueId sliced(FixedBuilder& b, ValueId x, const std::vector<Slice>& slices) {
  FixedShape shape;
  for (const Slice& slice : slices) shape.push_back(slice.count);
  const bool ascends = std::ranges::all_of(slices, [](const Slice& s) { return s.step > 0; });
  if (ascends && shape == b.shape(x)) return x;
  return b.map(shape, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = at[axis] * slices[axis].step + slices[axis].start;
    return b.read(x, at);
  });
}

ValueId sliced(FixedBuilder& b, ValueId x, int axis, Slice slice) {
  std::vector<Slice> slices = whole_axes(b.shape(x));
  slices[axis] = slice;
  return sliced(b, x, slices);
}

ValueId slice_at(FixedBuilder& b, ValueId x, int axis, int64_t index) {
  FixedShape shape = b.shape(x);
  shape.erase(shape.begin() + axis);
  return b.map(shape, [&](Coordinates at) {
    at.insert(at.begin() + axis, index);
    return b.read(x, at);
  });
}

ValueId concatenated(FixedBuilder& b, const std::vector<ValueId>& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to join");
  const FixedType first = b.type(parts[0]);
  const int along = resolve_axis(axis, first.rank());
  Checked total = 0;  // The sum is computed only to throw on overflow.
  for (ValueId part : parts) {
    FixedType type = b.type(part);
    if (type.rank() == first.rank())
      total = total + std::exchange(type.shape[along], first.shape[along]);
    require(type == first, "the parts may differ only along axis {}, but are {} and {}", along,
            to_string(first), to_string(b.type(part)));
  }
  return b.concat(parts, along);
}

ValueId stacked(FixedBuilder& b, std::vector<ValueId> parts, int64_t axis) {
  for (ValueId& part : parts) {
    FixedShape shape = b.shape(part);
    shape.insert(shape.begin() + resolve_axis(axis, std::ssize(shape) + 1), 1);
    part = b.reshape(part, shape);
  }
  return concatenated(b, parts, axis);
}

void require_partition(std::span<const int64_t> lengths, int64_t extent) {
  Checked total = 0;
  for (int64_t length : lengths) total = total + length;
  require(total.value() == extent &&
              std::ranges::all_of(lengths, [](int64_t length) { return length >= 0; }),
          "{} elements cannot be split into the lengths {}", extent, to_string(lengths));
}

}  // namespace onnxc

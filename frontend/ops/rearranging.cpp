#include "frontend/ops/rearranging.h"

#include <algorithm>
#include <utility>

#include "frontend/messages.h"
#include "frontend/size_formulas.h"

namespace onnxc {

std::vector<Slice> whole_axes(const Shape& shape) {
  std::vector<Slice> slices;
  slices.reserve(shape.size());
  for (const Extent& extent : shape) slices.push_back({.count = extent});
  return slices;
}

Slice resolve_slice(OpBuilder& b, const Extent& extent, const Expr& start, const Expr& end,
                    const Expr& step) {
  // A longer step picks the same elements, and clamping it prevents overflow.
  Expr stride = clamp(cast(step, ElementType::Int64), -kMaxElements, kMaxElements);
  Expr ascends = stride > 0;
  if (const std::optional<Scalar> known = constant_of(stride)) {
    require(known->integer() != 0, "a slice's step must not be 0");
    stride = literal(ElementType::Int64, *known);
    ascends = boolean(known->integer() > 0);
  }
  const Expr length = formula_of(extent);
  const auto bound = [&](const Expr& given, int64_t low, const Expr& high) {
    Expr index = cast(given, ElementType::Int64);
    // Exporters write INT64_MIN for "past the start", to which no open extent can be added.
    if (constant_of(index)) index = clamp(index, -2 * kMaxElements, 2 * kMaxElements);
    return clamp(select(index < 0, index + length, index), low, high);
  };
  const Expr first = bound(start, 0, select(ascends, length, length - 1));
  const Expr distance =
      select(ascends, bound(end, 0, length) - first, first - bound(end, -1, length - 1));
  const Expr count = (max(distance, 0) + abs(stride) - 1) / abs(stride);
  // A step of 0 fails the run, since no length is negative.
  const SizeFromData size{
      "length", {0, std::max<int64_t>(extent.bounds().max, 1)}, (extent.typical() + 1) / 2};
  return {index_of(first), index_of(stride), b.size_of(select(equal(stride, 0), -1, count), size)};
}

ValueId transposed(OpBuilder& b, ValueId x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  const Shape source = b.shape(x);
  Shape shape;
  for (int axis : order) shape.push_back(source[axis]);
  return b.map(shape, [&](const Coordinates& at) {
    Coordinates from = at;
    for (size_t axis = 0; axis < order.size(); ++axis) from[order[axis]] = at[axis];
    return b.read(x, from);
  });
}

ValueId with_channels_first(OpBuilder& b, ValueId image) {
  Axes order = axes_between(0, b.type(image).rank());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transposed(b, image, order);
}

ValueId with_channels_last(OpBuilder& b, ValueId image) {
  Axes order = axes_between(0, b.type(image).rank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transposed(b, image, order);
}

ValueId sliced(OpBuilder& b, ValueId x, const std::vector<Slice>& slices) {
  Shape shape;
  for (const Slice& slice : slices) shape.push_back(slice.count);
  const bool ascends =
      std::ranges::all_of(slices, [](const Slice& s) { return s.step.bounds().min > 0; });
  if (ascends && shape == b.shape(x)) return x;
  return b.map(shape, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = at[axis] * slices[axis].step + slices[axis].start;
    return b.read(x, at);
  });
}

ValueId sliced(OpBuilder& b, ValueId x, int axis, const Slice& slice) {
  std::vector<Slice> slices = whole_axes(b.shape(x));
  slices[axis] = slice;
  return sliced(b, x, slices);
}

ValueId slice_at(OpBuilder& b, ValueId x, int axis, const Expr& index) {
  Shape shape = b.shape(x);
  shape.erase(shape.begin() + axis);
  return b.typed_like(x, b.map(shape, [&](Coordinates at) {
    at.insert(at.begin() + axis, index);
    return b.read(x, at);
  }));
}

ValueId concatenated(OpBuilder& b, std::vector<ValueId> parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to join");
  const NarrowType* narrow = b.narrow_type(parts[0]);
  const TensorType first = b.type(parts[0]);
  const int along = resolve_axis(axis, first.rank());
  const auto mismatch = [&](ValueId part) {
    return Message("the parts may differ only along axis {}, but are {}{} and {}{}", along,
                   to_string(first.element), first.shape, to_string(b.type(part).element),
                   b.shape(part));
  };
  Shape shape = first.shape;
  for (ValueId part : parts) {
    const TensorType type = b.type(part);
    if (type.element != first.element || type.rank() != first.rank()) b.require(0, mismatch(part));
    for (int other = 0; other < first.rank(); ++other)
      if (other != along && shape[other] != type.shape[other])
        shape[other] = b.equate(shape[other], type.shape[other], mismatch(part));
  }
  for (ValueId& part : parts) {
    shape[along] = b.shape(part)[along];
    if (b.shape(part) != shape) part = b.conform(part, shape, mismatch(part));
  }
  return b.as_narrow(b.concat(parts, along), narrow);
}

ValueId stacked(OpBuilder& b, std::vector<ValueId> parts, int64_t axis) {
  for (ValueId& part : parts) {
    Shape shape = b.shape(part);
    shape.insert(shape.begin() + resolve_axis(axis, std::ssize(shape) + 1), 1);
    part = b.typed_like(part, b.reshape(part, shape));
  }
  return concatenated(b, std::move(parts), axis);
}

std::vector<ValueId> parts_of(OpBuilder& b, ValueId x, int axis, const Shape& lengths) {
  const Message mismatch("{} elements cannot be split into the lengths {}", b.shape(x)[axis],
                         lengths);
  Shape starts{0};
  for (const Extent& length : lengths) {
    b.require(is_at_most(0, length), mismatch);
    starts.push_back(starts.back() + length);
  }
  b.equate(starts.back(), b.shape(x)[axis], mismatch);
  std::vector<ValueId> parts;
  parts.reserve(lengths.size());
  for (size_t i = 0; i < lengths.size(); ++i)
    parts.push_back(sliced(b, x, axis, {starts[i], 1, lengths[i]}));
  return parts;
}

}  // namespace onnxc

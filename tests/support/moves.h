#pragma once

// The moves that the importer makes of ONNX's operators.

#include "tests/support/graphs.h"

namespace onnxc::test {

/// Gives `axis` another extent, and reads it at `source(coordinate)`.
inline ValueId moved_along(Network& net, ValueId x, int axis, const Extent& extent,
                           const std::function<Expr(const Expr&)>& source) {
  Shape shape = net.b.shape(x);
  shape[axis] = extent;
  net.b.set_label("move");
  return net.b.map(shape, [&](Coordinates at) {
    at[axis] = source(at[axis]);
    return net.b.read(x, at);
  });
}

inline ValueId channels_of(Network& net, ValueId x, int64_t start, int64_t count) {
  return moved_along(net, x, kChannelAxis, count, [&](const Expr& at) { return at + start; });
}

inline ValueId with_axes_swapped(Network& net, ValueId x, int64_t one, int64_t other) {
  Shape shape = net.b.shape(x);
  std::swap(shape[one], shape[other]);
  return net.b.map(shape, [&](Coordinates at) {
    std::swap(at[one], at[other]);
    return net.b.read(x, at);
  });
}

inline ValueId with_channels_shuffled(Network& net, ValueId x, int64_t groups) {
  const Shape shape = net.b.shape(x);
  Shape grouped = shape;
  grouped[kChannelAxis] = shape[kChannelAxis] / groups;
  grouped.insert(grouped.begin() + kChannelAxis, groups);
  return net.b.reshape(with_axes_swapped(net, net.b.reshape(x, grouped), 1, 2), shape);
}

/// Pools of one tap change nothing but the layout. It takes two, as a model's last may stay plain.
inline ValueId in_blocks(Network& net, ValueId x) {
  const Window one_tap(net.b.shape(x).size() - kFirstSpatialAxis);
  return net.pool(net.pool(x, Combiner::Max, one_tap), Combiner::Max, one_tap);
}

}  // namespace onnxc::test

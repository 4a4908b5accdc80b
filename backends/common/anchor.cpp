#include "backends/common/anchor.h"

#include "ir/coordinates.h"

namespace onnxc {

bool has_blocked_anchor(const Task& task) {
  return task.body.values[task.anchor()->output()].layout.is_blocked();
}

bool is_dense_conv(const Task& task) {
  return can_tile<Conv>(task) && has_blocked_anchor(task) &&
         !is_depthwise(task.body, *task.anchor());
}

bool is_depthwise_conv(const Task& task) {
  return can_tile<Conv>(task) && has_blocked_anchor(task) &&
         is_depthwise(task.body, *task.anchor());
}

bool is_blocked_pool(const Task& task) { return can_tile<Pool>(task) && has_blocked_anchor(task); }

bool is_pointwise_conv(const Task& task) {
  const Shape& input = task.body.shape(task.anchor()->inputs[0]);
  const Shape& output = task.result().type.shape;
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window_of(task)) {
    if (along.taps > 1 || along.padding > 0 ||
        !always_at_most(along.input_at<Extent>(output[axis] - 1, 0) + 1, input[axis]))
      return false;
    ++axis;
  }
  return true;
}

const Window& window_of(const Task& task) {
  const Node& node = *task.anchor();
  return node.is<Conv>() ? node.as<Conv>()->window : node.as<Pool>()->window;
}

Coordinates window_source(const Window& window, const Coordinates& at, const Expr& channel,
                          std::span<const Expr> taps) {
  Coordinates source{at[0], channel};
  for (size_t axis = 0; axis < window.size(); ++axis)
    source.push_back(window[axis].input_at(at[kFirstSpatialAxis + axis], taps[axis]));
  return source;
}

Expr first_tap_from(const WindowAxis& axis, const Expr& output, const Extent& input) {
  const Expr distance = max(input - axis.input_at<Expr>(output, 0), 0);
  return min((distance + (axis.dilation - 1)) / axis.dilation, axis.taps);
}

void for_taps_inside(TaskAccess& access, const Coordinates& at, size_t axes, const TapBody& body) {
  if (axes == 0) return body({}, {});
  KernelBuilder& b = access.builder();
  const Task& task = access.task();
  const WindowAxis& axis = window_of(task)[axes - 1];
  const Expr& output = at[kFirstSpatialAxis + axes - 1];
  const Extent& extent = task.body.shape(task.anchor()->inputs[0])[kFirstSpatialAxis + axes - 1];
  for_taps_inside(access, at, axes - 1, [&](const Coordinates& taps, const Coordinates& inputs) {
    const Expr end = first_tap_from(axis, output, extent);
    b.loop("tap_row", first_tap_from(axis, output, 0), end, [&](const Expr& tap) {
      const Expr input =
          b.let_within("input_row", axis.input_at(output, tap), Range::below(extent));
      body(joined(taps, {tap}), joined(inputs, {input}));
    });
  });
}

Shape pixel_shape(const Task& task) {
  Shape shape = task.result().type.shape;
  shape.erase(shape.begin() + kChannelAxis);
  return shape;
}

Coordinates matrix_coordinates(const Shape& shape, const Coordinates& batch, const Expr& row,
                               const Expr& column) {
  return joined(broadcast_coordinates(batch, std::span(shape).first(shape.size() - 2)),
                {row, column});
}

ConvGeometry::ConvGeometry(const Task& task)
    : image(task.anchor()->inputs[0]),
      weights(task.anchor()->inputs[1]),
      images(task.body.shape(image)[0]),
      groups(task.anchor()->as<Conv>()->groups),
      channels(task.body.shape(weights)[1].fixed()),
      filters(task.body.shape(weights)[0].fixed() / groups) {}

}  // namespace onnxc

#include "backends/common/anchor.h"

#include "ir/coordinates.h"

namespace onnxc {

ElementType factor_type(const Task& task, int position) {
  return task.body.type(task.anchor()->inputs.at(position)).element;
}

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

bool is_channelwise(const Task& task) {
  return is_depthwise_conv(task) || (can_tile<Pool>(task) && has_blocked_anchor(task));
}

bool is_pointwise_conv(const Task& task) {
  const Shape& input = task.body.shape(task.anchor()->inputs[0]);
  const Shape& output = task.result().type.shape;
  for (size_t axis = kFirstSpatialAxis;
       const WindowAxis& along : task.anchor()->as<Conv>()->window) {
    if (along.taps > 1 || along.padding > 0 ||
        along.input_at<int64_t>(output[axis] - 1, 0) >= input[axis])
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

Shape pixel_shape(const Task& task) {
  Shape shape = task.result().type.shape;
  shape.erase(shape.begin() + kChannelAxis);
  return shape;
}

Coordinates pixel_coordinates(const Expr& pixel, const Shape& pixels, const Expr& channel) {
  Coordinates at = unflatten(pixel, pixels);
  at.insert(at.begin() + kChannelAxis, channel);
  return at;
}

Coordinates matrix_coordinates(const Shape& shape, const Coordinates& batch, const Expr& row,
                               const Expr& column) {
  return joined(broadcast_coordinates(batch, std::span(shape).first(shape.size() - 2)),
                {row, column});
}

Expr matrix_number(const Shape& shape, const Coordinates& batch) {
  const auto matrices = std::span(shape).first(shape.size() - 2);
  return flatten(broadcast_coordinates(batch, matrices), matrices);
}

ConvGeometry::ConvGeometry(const Task& task)
    : image(task.anchor()->inputs[0]),
      weights(task.anchor()->inputs[1]),
      images(task.body.shape(image)[0]),
      groups(task.anchor()->as<Conv>()->groups),
      channels(task.body.shape(weights)[1]),
      filters(task.body.shape(weights)[0] / groups) {}

MatMulGeometry::MatMulGeometry(const Task& task)
    : lhs(task.anchor()->inputs[0]),
      rhs(task.anchor()->inputs[1]),
      lhs_shape(task.body.shape(lhs)),
      rhs_shape(task.body.shape(rhs)),
      batch(task.result().type.shape.begin(), task.result().type.shape.end() - 2),
      rows(task.result().type.shape[batch.size()]),
      terms(lhs_shape.back()),
      columns(task.result().type.shape.back()) {}

}  // namespace onnxc

#include "backends/cpu/anchor.h"

namespace onnxc::cpu {

bool has_blocked_anchor(const Task& task) {
  return task.body.values[task.anchor()->output].layout.is_blocked();
}

bool is_blocked_dense_conv(const Task& task) {
  return has_float_anchor<Conv>(task) && has_blocked_anchor(task) &&
         !is_depthwise(task.body, *task.anchor());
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

ConvGeometry::ConvGeometry(const Task& task)
    : image(task.anchor()->inputs[0]),
      weights(task.anchor()->inputs[1]),
      images(task.body.shape(image)[0]),
      groups(task.anchor()->as<Conv>()->groups),
      channels(task.body.shape(weights)[1]),
      filters(task.body.shape(weights)[0] / groups) {}

}  // namespace onnxc::cpu

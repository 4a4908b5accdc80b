#pragma once

// What the templates ask about a task's anchor.

#include "ir/task.h"

namespace onnxc {

/// Whether the anchor is a `Primitive` of float32 tensors, none of them empty.
template <typename Primitive>
bool has_float_anchor(const Task& task) {
  const Node* anchor = task.anchor();
  return anchor != nullptr && anchor->is<Primitive>() &&
         task.body.type(anchor->inputs.front()).element == ElementType::Float32 &&
         task.body.type(anchor->inputs.back()).element == ElementType::Float32 &&
         task.body.type(anchor->inputs[0]).size() > 0;
}

bool has_blocked_anchor(const Task& task);

/// Whether the anchor is a convolution that mixes channels and is computed a block of them at a
/// time.
bool is_blocked_dense_conv(const Task& task);

/// Whether each output of the anchor, a Conv, reads one pixel, and that is inside the image.
bool is_pointwise_conv(const Task& task);

/// Of an anchor that is a Conv or a Pool.
const Window& window_of(const Task& task);

/// Where a window reads `channel` with `taps`, for the output at `at`.
Coordinates window_source(const Window& window, const Coordinates& at, const Expr& channel,
                          std::span<const Expr> taps);

/// The shape of the task's output without its channels.
Shape pixel_shape(const Task& task);

/// The coordinates of `channel` at pixel number `pixel` of that shape.
Coordinates at_pixel(const Expr& pixel, const Shape& pixels, const Expr& channel);

/// `lhs[batch..., row, k]` and `rhs[batch..., k, column]` of a MatMul: where a factor of `shape` is
/// read for the result's `batch` coordinates.
Coordinates matrix_coordinates(const Shape& shape, const Coordinates& batch, const Expr& row,
                               const Expr& column);

/// Which of that factor's matrices it is.
Expr matrix_number(const Shape& shape, const Coordinates& batch);

/// The operands and extents of an anchor that is a Conv.
struct ConvGeometry {
  explicit ConvGeometry(const Task& task);

  ValueId image;
  ValueId weights;
  int64_t images;
  int64_t groups;
  int64_t channels;  ///< Of the input, in one group.
  int64_t filters;   ///< In one group.
};

}  // namespace onnxc

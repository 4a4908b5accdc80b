#pragma once

// What the templates ask about a task's anchor.

#include <algorithm>

#include "ir/task.h"

namespace onnxc {

/// The type in which the anchor's input number `position` is stored.
ElementType factor_type(const Task& task, int position);

/// Whether the anchor is a `Primitive` whose tensors are not empty, and whose result is Float32 or
/// a signed or narrow integer of up to 32 bits. Its factors may be narrower.
template <typename Primitive>
bool has_anchor(const Task& task) {
  using enum ElementType;
  const Node* anchor = task.anchor();
  if (anchor == nullptr || !anchor->is<Primitive>()) return false;
  const ElementType result = task.body.type(anchor->output).element;
  const bool is_narrow_pool = anchor->is<Pool>() && sum_type(result) == Int32;
  return (result == Float32 || result == Int32 || is_narrow_pool) &&
         task.body.type(anchor->inputs[0]).size() > 0;
}

/// The same, with nothing but Float32.
template <typename Primitive>
bool has_float_anchor(const Task& task) {
  return has_anchor<Primitive>(task) &&
         std::ranges::all_of(task.anchor()->inputs, [&](ValueId input) {
           return task.body.type(input).element == ElementType::Float32;
         });
}

bool has_blocked_anchor(const Task& task);

/// Whether the anchor is a convolution that mixes channels and is computed a block of them at a
/// time.
bool is_dense_conv(const Task& task);
/// The same, of Float32 factors.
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

#pragma once

// What the templates ask about a task's anchor.

#include "ir/task.h"

namespace onnxc {

/// The type in which the anchor's input number `position` is stored.
ElementType factor_type(const Task& task, int position);

/// Whether the anchor is a `Primitive` that the tiled templates take: its first input is not empty,
/// and its result is Float32 or Int32, or for a Pool a narrower integer. Factors may be narrower.
template <typename Primitive>
bool can_tile(const Task& task) {
  using enum ElementType;
  const Node* anchor = task.anchor();
  if (anchor == nullptr || !anchor->is<Primitive>()) return false;
  const ElementType result = task.body.type(anchor->output()).element;
  const bool is_narrow_pool = anchor->is<Pool>() && accumulator_type(result) == Int32;
  return (result == Float32 || result == Int32 || is_narrow_pool) &&
         task.body.type(anchor->inputs[0]).size() > 0;
}

bool has_blocked_anchor(const Task& task);

// The kinds of anchor that are computed a block of channels at a time.

/// A convolution that mixes channels.
bool is_dense_conv(const Task& task);
bool is_depthwise_conv(const Task& task);
/// A depthwise convolution or a pool: channels do not mix.
bool is_channelwise(const Task& task);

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
Coordinates pixel_coordinates(const Expr& pixel, const Shape& pixels, const Expr& channel);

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

/// The operands and extents of an anchor that is a MatMul.
struct MatMulGeometry {
  explicit MatMulGeometry(const Task& task);

  ValueId lhs;
  ValueId rhs;
  Shape lhs_shape;
  Shape rhs_shape;
  Shape batch;  ///< Of the result.
  int64_t rows;
  int64_t terms;
  int64_t columns;
};

}  // namespace onnxc

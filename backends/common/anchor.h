#pragma once

// What the templates ask about a task's anchor, its one heavy node.

#include <algorithm>
#include <functional>

#include "backends/common/task_access.h"
#include "ir/task.h"

namespace onnxc {

/// Returns whether the anchor is a `Primitive` that the tiled templates take. Its first input must
/// not always be empty, and its result must be Float32 or Int32, or for a Pool a narrower integer.
template <typename Primitive>
bool can_tile(const Task& task) {
  using enum ElementType;
  const Node* anchor = task.anchor();
  if (anchor == nullptr || !anchor->is<Primitive>()) return false;
  const ElementType result = task.body.type(anchor->output()).element;
  const bool is_narrow_pool = anchor->is<Pool>() && accumulator_type(result) == Int32;
  return (result == Float32 || result == Int32 || is_narrow_pool) &&
         task.body.type(anchor->inputs[0]).size() != 0;
}

bool has_blocked_anchor(const Task& task);

// The next four tell the kinds of anchor whose output is computed a block of channels at a time.

/// A dense convolution is one that mixes channels.
bool is_dense_conv(const Task& task);
bool is_depthwise_conv(const Task& task);
bool is_blocked_pool(const Task& task);
inline bool is_channelwise(const Task& task) {
  return is_depthwise_conv(task) || is_blocked_pool(task);
}

/// Returns whether each output of the anchor, a Conv, reads one pixel, which is inside the image.
bool is_pointwise_conv(const Task& task);

/// Returns the window of an anchor that is a Conv or a Pool.
const Window& window_of(const Task& task);
inline int64_t tap_count(const Window& window) { return element_count(taps_of(window)); }

/// Returns how many inputs some neighbouring outputs read between them. It ignores dilation, so it
/// serves only for estimates.
inline int64_t inputs_read_by(const WindowAxis& axis, int64_t outputs) {
  return (outputs - 1) * std::min(axis.stride, axis.taps) + axis.taps;
}

/// Returns where a window reads `channel` with `taps`, for the output at `at`.
Coordinates window_source(const Window& window, const Coordinates& at, const Expr& channel,
                          std::span<const Expr> taps);

/// Returns the first tap with which `output` reads at or after `input`, or `axis.taps` if none
/// does.
Expr first_tap_from(const WindowAxis& axis, const Expr& output, const Extent& input);

using TapBody = std::function<void(const Coordinates& taps, const Coordinates& inputs)>;

/// Emits loops over the taps of the window's first `axes` axes, for the output at `at`. They leave
/// out the taps that read the padding, so the `inputs` along those axes need no masks.
void for_taps_inside(TaskAccess& access, const Coordinates& at, size_t axes, const TapBody& body);

/// Returns the shape of the task's output without its channels.
Shape pixel_shape(const Task& task);

/// Returns where a MatMul's operand of `shape` is read for the result's `batch` coordinates.
Coordinates matrix_coordinates(const Shape& shape, const Coordinates& batch, const Expr& row,
                               const Expr& column);

/// The operands and extents of an anchor that is a Conv.
struct ConvGeometry {
  explicit ConvGeometry(const Task& task);

  ValueId image;
  ValueId weights;
  Extent images;
  int64_t groups;
  int64_t channels;  ///< The input channels in one group.
  int64_t filters;   ///< The output channels in one group.
};

}  // namespace onnxc

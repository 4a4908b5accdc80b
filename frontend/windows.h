#pragma once

// These functions read the attributes of sliding windows: strides, dilations, pads and auto_pad.

#include "frontend/op_context.h"

namespace onnxc {

struct Windows {
  Window window;
  /// A WindowAxis holds only fixed padding. With auto_pad, the rest may depend on an open extent.
  Shape open_padding;
  Shape end_padding;     ///< With ceil_mode, the last window may reach past this declared padding.
  Shape output_extents;  ///< These extents cover the spatial axes only.

  Expr input_at(size_t axis, const Expr& output, const Expr& tap) const {
    return window[axis].input_at(output, tap) - open_padding[axis];
  }
};

/// Puts the open padding before the image's pixels, so that a Conv or Pool can take `window`.
ValueId with_open_padding(OpBuilder& b, ValueId image, const Windows& windows, Combiner combiner);

/// Counts the input elements from a window's first tap to its last, both included.
inline int64_t span_of(const WindowAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

/// Reads the windows of a convolution or a pooling over an image of shape [N, C, spatial...].
Windows read_windows(OpContext& op, const Shape& image, const FixedShape& taps,
                     bool ceil_mode = false);

/// Reads the window of an operator that has one axis, and no attribute but `dilation`.
WindowAxis read_dilated_window(OpContext& op, int64_t taps);

/// Reads the windows of a transposed convolution. They slide over its output, one for each input
/// pixel.
Windows read_transposed_windows(OpContext& op, const Shape& image, const FixedShape& taps);

}  // namespace onnxc

#pragma once

// Reads the attributes that describe sliding windows: strides, dilations, pads and auto_pad.

#include "frontend/op_context.h"

namespace onnxc {

struct Windows {
  Window window;
  Shape end_padding;     ///< As declared; with ceil_mode the last window may reach past it.
  Shape output_extents;  ///< Of the spatial axes.
};

/// The input elements from a window's first tap to its last, both included.
inline int64_t span_of(const WindowAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

/// The windows of a convolution or a pooling over an image of shape [N, C, spatial...].
Windows read_windows(OpContext& op, const Shape& image, const Shape& taps, bool ceil_mode = false);

/// For a transposed convolution, whose windows slide over its output, one for each input pixel.
Windows read_transposed_windows(OpContext& op, const Shape& image, const Shape& taps);

}  // namespace onnxc

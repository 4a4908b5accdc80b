#pragma once

// What the templates ask about a task's anchor.

#include "ir/task.h"

namespace onnxc::cpu {

/// Whether the anchor is a `Primitive` of float32 tensors, none of them empty.
template <typename Primitive>
bool has_float_anchor(const Task& task) {
  const Node* anchor = task.anchor();
  return anchor != nullptr && anchor->is<Primitive>() &&
         task.body.type(anchor->output).element == ElementType::Float32 &&
         task.body.type(anchor->inputs[0]).size() > 0;
}

bool has_blocked_anchor(const Task& task);

/// Whether the anchor is a convolution that mixes channels and is computed a block of them at a
/// time.
bool is_blocked_dense_conv(const Task& task);

/// Whether each output of the anchor, a Conv, reads one pixel, and that is inside the image.
bool is_pointwise_conv(const Task& task);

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

}  // namespace onnxc::cpu

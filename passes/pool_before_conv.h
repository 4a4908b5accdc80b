#pragma once

#include "ir/graph.h"

namespace onnxc {

/// A 1x1 convolution mixes channels and an average pool mixes pixels, so their order does not
/// matter. Where the pool shrinks the image, as in DenseNet's transitions, this pass puts it first,
/// and the convolution has a fraction of its pixels. It must run before layouts are chosen, and
/// leaves dead nodes behind.
void pool_before_conv(Graph& graph);

}  // namespace onnxc

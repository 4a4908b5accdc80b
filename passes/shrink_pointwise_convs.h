#pragma once

#include "ir/graph.h"
#include "passes/error_margins.h"

namespace onnxc {

/// Moves each pointwise convolution to the small side of an averaging or a Resize beside it. The
/// one mixes only channels and the other only pixels, and both are linear, so they commute:
///
///     average_pool(conv(x))          ->    conv(average_pool(x))
///     conv(concat(resize(x), y))     ->    resize(conv(x)) + conv(y)
///
/// With a factor of 2 along both axes, that leaves a quarter of the multiplications for `x`. Only
/// the order of the additions changes. A global average moves too, so that a squeeze-and-excite's
/// scaling can be the convolution's epilogue. The pass runs after `fold_batch_norm`.
void shrink_pointwise_convs(Graph& graph, ResultsGo results = ResultsGo::ToCaller);

}  // namespace onnxc

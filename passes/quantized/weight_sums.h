#pragma once

// A product of raw bytes differs from that of centred bytes by the zero point times the sum of the
// weights involved. These functions return those sums as Int32 formulas in the product's
// coordinates.

#include "ir/graph_builder.h"

namespace onnxc {

/// Taps in the padding are skipped, so the pixels at the edges have different sums.
Expr conv_weight_sums(GraphBuilder& b, const Tensor& weights, const Window& window,
                      const Shape& image, const Shape& output);

Expr matmul_weight_sums(GraphBuilder& b, const Tensor& weights, const Shape& output);

}  // namespace onnxc

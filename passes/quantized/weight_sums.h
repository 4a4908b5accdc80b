#pragma once

// A product of raw bytes differs from that of centred ones by the zero point times the sum of the
// weights that took part. These are those sums, as Int32 formulas in the product's coordinates.

#include "ir/graph_builder.h"

namespace onnxc {

/// Taps in the padding take no part, so the pixels at the edges have sums of their own.
Expr conv_weight_sums(GraphBuilder& b, const Tensor& weights, const Window& window,
                      const Shape& image, const Shape& output);

Expr matmul_weight_sums(GraphBuilder& b, const Tensor& weights, const Shape& output);

}  // namespace onnxc

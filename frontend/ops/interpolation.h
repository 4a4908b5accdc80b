#pragma once

// These helpers sample an image between its pixels. Pixel `i` lies at the position `i`.

#include "frontend/ops/elementwise.h"

namespace onnxc {

/// A WeightedPixel is one of the pixels along an axis that make up a sample. It may lie outside the
/// image.
struct WeightedPixel {
  Expr index;
  Expr weight;
};
using WeightedPixels = std::vector<WeightedPixel>;

/// Positions need more digits than float16 has.
inline Expr as_position(const Expr& x) {
  return x.element() == ElementType::Float64 ? x : cast(x, ElementType::Float32);
}

/// Converts a float that holds a whole number to an Index.
inline Expr pixel_at(const Expr& whole) {
  return index_within(cast(whole, ElementType::Int32), -kLargestRunTimeIndex, kLargestRunTimeIndex);
}

/// Evaluates Keys' cubic convolution kernel, which has the slope `a` at distance 1.
Expr cubic_weight(const Expr& distance, float a);

WeightedPixels linear_taps(const Expr& position);
WeightedPixels cubic_taps(const Expr& position, float a);

/// Returns the weighted sum of `pixel` over all combinations of the taps along each axis.
Expr interpolated(const Elements& position,
                  const std::function<WeightedPixels(const Expr&)>& taps_at,
                  const GraphBuilder::Formula& pixel);

}  // namespace onnxc

#include "frontend/ops/interpolation.h"

namespace onnxc {
namespace {

/// Evaluates the cubic convolution kernel for distances up to 1.
Expr inner_cubic(const Expr& x, float a) { return (x * (a + 2) - (a + 3)) * x * x + 1; }
/// Evaluates the cubic convolution kernel for distances from 1 to 2.
Expr outer_cubic(const Expr& x, float a) { return (((x - 5) * x + 8) * x - 4) * a; }

/// Sums the weighted pixels, recursing over the axes for which `chosen` has no index yet.
Expr weighted_sum(const std::vector<WeightedPixels>& axes, const Coordinates& chosen,
                  const GraphBuilder::Formula& pixel) {
  if (chosen.size() == axes.size()) return pixel(chosen);
  std::optional<Expr> sum;
  for (const auto& [index, weight] : axes[chosen.size()]) {
    const Expr inner = weighted_sum(axes, joined(chosen, {index}), pixel);
    const Expr term = inner * cast(weight, inner.element());
    sum = sum ? *sum + term : term;
  }
  return sum.value();
}

}  // namespace

Expr cubic_weight(const Expr& distance, float a) {
  const Expr x = abs(distance);
  return select(x <= 1, inner_cubic(x, a), select(x < 2, outer_cubic(x, a), 0));
}

WeightedPixels linear_taps(const Expr& position) {
  const Expr left = pixel_at(floor(position));
  const Expr fraction = position - floor(position);
  return {{left, 1 - fraction}, {left + 1, fraction}};
}

WeightedPixels cubic_taps(const Expr& position, float a) {
  const Expr left = pixel_at(floor(position));
  const Expr fraction = position - floor(position);
  return {{left - 1, outer_cubic(1 + fraction, a)},
          {left, inner_cubic(fraction, a)},
          {left + 1, inner_cubic(1 - fraction, a)},
          {left + 2, outer_cubic(2 - fraction, a)}};
}

Expr interpolated(const Elements& position,
                  const std::function<WeightedPixels(const Expr&)>& taps_at,
                  const GraphBuilder::Formula& pixel) {
  std::vector<WeightedPixels> axes;
  axes.reserve(position.size());
  for (const Expr& along_axis : position) axes.push_back(taps_at(along_axis));
  return weighted_sum(axes, {}, pixel);
}

}  // namespace onnxc

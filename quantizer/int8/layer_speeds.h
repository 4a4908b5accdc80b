#pragma once

#include <functional>
#include <map>
#include <string>

#include "quantizer/int8/bundles.h"

namespace onnxc {

/// A ProductTimer estimates the seconds that the target takes for a graph's only product, with its
/// epilogue.
using ProductTimer = std::function<double(Graph)>;

struct LayerSpeeds {
  double in_float = 0;
  /// These are the seconds under ever tighter limits on the weights. Each is less than those before
  /// it, and than `in_float`.
  std::vector<std::pair<Limits, double>> in_int8;
};

/// A SpeedEstimator asks about like layers only once. The arguments must outlive it.
class SpeedEstimator {
 public:
  SpeedEstimator(const Target& target, const ProductTimer& timer)
      : target_(target), timer_(timer) {}

  const LayerSpeeds& estimate(const Graph& graph, const Product& product, const SizeValues& sizes);

 private:
  const Target& target_;
  const ProductTimer& timer_;
  std::map<std::string, LayerSpeeds> by_text_;
};

}  // namespace onnxc

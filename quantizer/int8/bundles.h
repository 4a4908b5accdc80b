#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/weight_limits.h"
#include "quantizer/int8/product.h"

namespace onnxc {

/// Without limits, weights may be anything from -127 to 127.
using Limits = std::optional<WeightLimits>;

/// Bundles are the weights of a filter whose products a kernel adds in 16 bits, and which therefore
/// share a limit. Without limits each weight is a bundle by itself.
class Bundles {
 public:
  Bundles(const Product& product, const Limits& limits) : limits_(limits), of_k_(product.k()) {
    for (int64_t k = 0; k < product.k(); ++k) {
      const int64_t channel = k / product.taps;
      const int64_t bundle =
          limits ? channel / limits->run() * 2 + limits->group_of(channel) : channel;
      of_k_[k] = bundle * product.taps + k % product.taps;
    }
    count_ = std::ranges::max(of_k_) + 1;
  }

  int64_t count() const { return count_; }
  int64_t of(int64_t k) const { return of_k_[k]; }
  /// Returns the largest sum that the weights of one sign may have.
  float capacity() const {
    return limits_ ? static_cast<float>(-limits_->overshoot(0, 0)) : INT8_MAX;
  }
  /// Returns whether weights of the other sign count against that too.
  bool joins_signs() const {
    return limits_ && limits_->overshoot(1, 1) > limits_->overshoot(1, 0);
  }

 private:
  Limits limits_;
  std::vector<int64_t> of_k_;
  int64_t count_ = 0;
};

}  // namespace onnxc

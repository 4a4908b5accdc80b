#pragma once

#include <optional>
#include <vector>

#include "quantizer/int8/bundles.h"
#include "quantizer/int8/input_ranges.h"
#include "quantizer/int8/patches.h"

namespace onnxc {

/// RoundedWeights multiply the codes of an input, once its zeros are taken off.
struct RoundedWeights {
  Tensor codes;               ///< These are Int8, in the shape of the product's weights.
  std::vector<float> scales;  ///< Each output channel has one.
};

/// A WeightRounder rounds the weights of a product one k at a time. Those that remain make up for
/// each error as far as their inputs vary together, as in GPTQ. The arguments must outlive it.
class WeightRounder {
 public:
  WeightRounder(const Product& product, const InputRanges& ranges, const PatchMoments& moments);

  RoundedWeights round(const Limits& limits) const;
  /// Estimates, from a few filters, the squared error in a row of the results that comes from
  /// rounding both the weights and the input.
  double estimate_error(const Limits& limits) const;

 private:
  class Batch;

  /// With the moments of the input's codes as L D L', errors e in a filter cost the sum over k of
  /// D[k] * (e[k] + sum over j > k of L[j, k] * e[j])^2. So column k of L says how the weight at k
  /// can make up for the errors after it.
  struct Factors {
    std::vector<float> lower;  ///< This is L, column by column.
    std::vector<float> diagonal;
  };

  Factors factorise(const PatchMoments::Block& block);
  float input_scale(int64_t group, int64_t k) const {
    return ranges_.scales[group * product_.channels + k / product_.taps];
  }

  const Product& product_;
  const InputRanges& ranges_;
  const PatchMoments& moments_;
  std::vector<Factors> factors_;  ///< Each block of the moments has its own.
  std::vector<float> variances_;  ///< These are of the codes in a patch.
};

}  // namespace onnxc

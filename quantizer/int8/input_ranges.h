#pragma once

#include <cstdint>
#include <vector>

#include "quantizer/int8/channel_statistics.h"
#include "quantizer/int8/product.h"

namespace onnxc {

/// Rounding to steps of 1 makes errors of this variance.
inline constexpr double kRoundingVariance = 1.0 / 12;

/// InputRanges say how the input of some products becomes bytes: each channel's value is
/// `(code - zero) * scale`, with a code from 0 to 255.
///
/// An integer product can apply only one scale and zero to its input. The scales are therefore
/// multiplied into the weights, as in SmoothQuant, and the zeros are corrected in the bias.
struct InputRanges {
  int channel_axis = 0;
  std::vector<float> scales;
  /// These are all equal if a product has padding, which must read as zero in every channel.
  std::vector<int> zeros;

  /// Returns the values that the codes of `input` stand for.
  Tensor rounded(const Tensor& input) const;
};

/// Searches for the ranges that give the least error in the results of the `readers`. Narrow ranges
/// round the input finely, but clip it more often, and uneven ones make the weights hard to round.
/// Each candidate is fitted to one fold of the samples and judged on the other, so a rare extreme
/// counts for just the error that clipping it causes.
InputRanges choose_ranges(const ChannelStatistics& statistics,
                          const std::vector<const Product*>& readers);

}  // namespace onnxc

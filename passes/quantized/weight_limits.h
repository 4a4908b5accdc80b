#pragma once

#include <cstdint>
#include <optional>

#include "ir/target.h"

namespace onnxc {

/// Some targets multiply bytes fastest by adding a few products in 16 bits. That is exact if the
/// weights of those products keep within these limits, which the quantiser makes them do.
///
/// The weights of one output channel at one tap form groups by their input channel, or in a matrix
/// product by their k. No group has channels from two aligned runs of `kRun` channels.
struct WeightLimits {
  static constexpr int64_t kRun = 8;

  /// Returns the number of the channel's group, counting from 0 within its run.
  int64_t group_of(int64_t channel) const { return channel % kRun / 2; }

  /// A group's positive weights sum to at most this, and so do the magnitudes of its negative ones.
  int most_of_one_sign = 128;
};

/// Returns nothing if all weights from -127 to 127 are equally fast on the target.
std::optional<WeightLimits> weight_limits(const Target& target);

}  // namespace onnxc

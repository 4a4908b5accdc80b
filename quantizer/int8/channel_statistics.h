#pragma once

#include <array>
#include <vector>

#include "ir/tensor.h"

namespace onnxc {

/// A Tail holds the few largest of the positive values that it was offered.
class Tail {
 public:
  void offer(float value) {
    if (value > threshold_) insert(value);
  }
  /// Returns 0 if no value was positive.
  float largest() const { return values_.front(); }
  /// Estimates the summed squared error of clipping at `limit`, among `count` offered values.
  double clipping_error(float limit, int64_t count) const;

 private:
  void insert(float value);

  float threshold_ = 0;
  std::array<float, 24> values_{};  ///< These descend.
};

/// ChannelStatistics sum up the values of each channel of a tensor, in memory that does not grow
/// with the number of samples. The tails are kept apart for two folds of the samples, so that a
/// range from one fold can be tried on the other.
class ChannelStatistics {
 public:
  static constexpr int kFolds = 2;

  struct Channel {
    double sum = 0;
    double sum_of_squares = 0;
    int64_t nonzero = 0;
    std::array<Tail, kFolds> positive;
    std::array<Tail, kFolds> negative;  ///< These tails hold magnitudes.
  };

  void observe(const Tensor& tensor, int channel_axis);

  const std::vector<Channel>& channels() const { return channels_; }
  /// Returns how many values each channel has had.
  int64_t count() const { return counts_[0] + counts_[1]; }
  int64_t count(int fold) const { return counts_.at(fold); }
  double variance(const Channel& channel) const;
  bool is_zero() const;
  bool is_finite() const;

 private:
  std::vector<Channel> channels_;
  std::array<int64_t, kFolds> counts_{};
};

}  // namespace onnxc

#include "quantizer/int8/channel_statistics.h"

#include <algorithm>
#include <cmath>

#include "quantizer/int8/product.h"

namespace onnxc {

void Tail::insert(float value) {
  auto* const place = std::ranges::upper_bound(values_, value, std::greater());
  std::shift_right(place, values_.end(), 1);
  *place = value;
  threshold_ = values_.back();
}

double Tail::clipping_error(float limit, int64_t count) const {
  // Samples resemble each other more than they do later inputs, which may reach further. But a tail
  // that ends at a wall is that of a bounded function.
  constexpr double kDrift = 1.25;
  const double drift = values_.back() > 0.99 * values_.front() ? 1 : kDrift;
  double error = 0;
  for (const float value : values_) {
    if (drift * value <= limit) return error;
    error += std::pow(drift * value - limit, 2);
  }
  // The limit cuts below the tail. Many more values may lie just there, as they do after a ReLU6.
  constexpr double kUnseenShare = 0.01;
  return error + kUnseenShare * count * std::pow(drift * values_.back() - limit, 2);
}

void ChannelStatistics::observe(const Tensor& tensor, int channel_axis) {
  const Planes planes(tensor.shape(), channel_axis);
  channels_.resize(planes.channels);
  const int fold = counts_[1] < counts_[0] ? 1 : 0;
  counts_[fold] += planes.outer * planes.inner;
  const float* next = tensor.elements<float>().data();
  for (int64_t outer = 0; outer < planes.outer; ++outer) {
    for (Channel& channel : channels_) {
      double sum = 0;
      double sum_of_squares = 0;
      int64_t nonzero = 0;
      for (const float value : std::span(next, planes.inner)) {
        sum += value;
        sum_of_squares += double{value} * value;
        nonzero += value != 0 ? 1 : 0;
        channel.positive[fold].offer(value);
        channel.negative[fold].offer(-value);
      }
      channel.sum += sum;
      channel.sum_of_squares += sum_of_squares;
      channel.nonzero += nonzero;
      next += planes.inner;
    }
  }
}

double ChannelStatistics::variance(const Channel& channel) const {
  const double mean = channel.sum / count();
  return std::max(channel.sum_of_squares / count() - mean * mean, 0.0);
}

bool ChannelStatistics::is_zero() const {
  return std::ranges::none_of(channels_, &Channel::nonzero);
}

bool ChannelStatistics::is_finite() const {
  // Beyond this, the squares that Float32 moments sum would overflow.
  constexpr double kLargestSquares = 1e36;
  return std::ranges::all_of(
      channels_, [](const Channel& channel) { return channel.sum_of_squares < kLargestSquares; });
}

}  // namespace onnxc

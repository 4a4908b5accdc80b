#include "backends/winograd/tile_axis.h"

#include <algorithm>
#include <cmath>

namespace onnxc {

TileAxis::TileAxis(const WindowAxis& window, int64_t outputs, bool is_exact) : window_(window) {
  constexpr int64_t kMostTapsInPiece = 7;
  const int64_t longest_phase = ceil_div(window.taps, window.stride);
  const bool has_pieces = !is_exact && window.stride == 1 && window.taps > kMostTapsInPiece;
  const bool is_side_by_side = !is_exact && longest_phase == 2 && window.taps < 2 * window.stride;
  if (has_pieces) {
    folds_ = ceil_div(window.taps, kMostTapsInPiece);
    taps_in_fold_ = fold_step_ = ceil_div(window.taps, folds_);
  } else if (is_side_by_side) {
    taps_in_fold_ = window.taps;
  } else {
    folds_ = std::min(window.stride, window.taps);
    taps_in_fold_ = longest_phase;
    tap_step_ = window.stride;
  }

  const int64_t count = is_side_by_side ? window.stride : 1;
  const int64_t most_taps = ceil_div(taps_in_fold_, count);
  const int64_t longest = is_exact ? WinogradAxis::kLongestExactSide : WinogradAxis::kLongestSide;
  outputs = most_taps == 1 ? 1 : std::min(outputs, longest + 1 - most_taps);
  for (int64_t phase = 0; phase < count; ++phase) {
    const int64_t taps = ceil_div(taps_in_fold_ - phase, count);
    phases_.push_back(is_exact ? WinogradAxis::exact(outputs, taps) : WinogradAxis(outputs, taps));
    side_ += phases_.back().side();
    weights_ += weights_of(phases_.back());
  }
}

Expr TileAxis::first_output(const Expr& tile) const {
  const int64_t dilation = window_.dilation;
  return tile / dilation * (outputs() * dilation) + tile % dilation;
}

Expr TileAxis::first_position(const Expr& weight) const {
  if (weights_ == side_) return weight;
  const int64_t shared = std::ranges::count(phases_, 1, &WinogradAxis::taps);
  return weight + max(weight - (weights_ - shared), 0) * (outputs() - 1);
}

WinogradAxis::Matrix TileAxis::weight_matrix(int64_t fold) const {
  WinogradAxis::Matrix matrix;
  for (int64_t number = 0; const WinogradAxis& phase : phases_) {
    for (int64_t weight = 0; weight < weights_of(phase); ++weight) {
      std::vector<double>& row = matrix.emplace_back(window_.taps);
      for (int64_t index = 0; index < phase.taps(); ++index)
        if (const auto tap = tap_at<int64_t>(fold, index * std::ssize(phases_) + number);
            tap < window_.taps)
          row[tap] = phase.weight_matrix()[weight][index];
    }
    ++number;
  }
  return matrix;
}

std::vector<Expr> TileAxis::recover_taps(const WinogradAxis::Elements& transformed) const {
  std::vector<Expr> taps(taps_in_fold_, 0);
  int64_t first = 0;
  for (size_t number = 0; number < phases_.size(); ++number) {
    const auto weight = [&](int64_t index) { return transformed(first + index); };
    for (size_t index = 0; const Expr& tap : phases_[number].recover_taps(weight))
      taps[index++ * phases_.size() + number] = tap;
    first += weights_of(phases_[number]);
  }
  return taps;
}

void TileAxis::transform(WinogradTransform transform, const WinogradAxis::Elements& element,
                         const Results& write) const {
  int64_t position = 0;
  if (transform == WinogradTransform::Input) {
    for (int64_t number = 0; number < std::ssize(phases_); ++number) {
      const auto input = [&](int64_t i) { return element(i * std::ssize(phases_) + number); };
      for (const Expr& value : phases_[number].transform(transform, input))
        write(position++, value);
    }
    return;
  }
  const auto next_product = [&](int64_t) { return element(position++); };
  std::vector<Expr> sums = winograd().transform(transform, next_product);
  for (const WinogradAxis& phase : std::span(phases_).subspan(1))
    for (size_t i = 0; const Expr& value : phase.transform(transform, next_product)) {
      sums[i] = sums[i] + value;
      ++i;
    }
  for (int64_t i = 0; const Expr& sum : sums) write(i++, sum);
}

double TileAxis::error_growth() const {
  // Each phase's error is in proportion to its own sum, and their variances add up.
  double variance = 0;
  for (const WinogradAxis& phase : phases_)
    variance += std::pow(phase.error_growth(), 2) * static_cast<double>(phase.taps());
  return std::sqrt(variance / static_cast<double>(taps_in_fold_));
}

}  // namespace onnxc

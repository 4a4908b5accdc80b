#include "ir/weight_limits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>
#include <span>

namespace onnxc {
namespace {

constexpr int kLongestRun = 16;
/// One column's weights in a run. Those past the last channel are zero.
using WeightRun = std::array<int, kLongestRun>;

struct SignedSums {
  int positive = 0;
  int negative = 0;  ///< This is a magnitude.
};

SignedSums sums_of_group(std::span<const int> run, const WeightLimits& limits, int group) {
  SignedSums sums;
  const int half = limits.pack() / 2;
  for (int first = group * half; first < std::ssize(run); first += 2 * half) {
    for (const int weight : run.subspan(first, half)) {
      sums.positive += std::max(weight, 0);
      sums.negative += std::max(-weight, 0);
    }
  }
  return sums;
}

bool is_within(std::span<const int> run, const WeightLimits& limits) {
  return std::ranges::all_of(std::array{0, 1}, [&](int group) {
    const auto [positive, negative] = sums_of_group(run, limits, group);
    return limits.overshoot(positive, negative) <= 0;
  });
}

/// Shrinks the weights until both groups fit, and returns what it took. It takes from the largest
/// weights, so that it touches few.
WeightRun take_excess(std::span<int> run, const WeightLimits& limits) {
  WeightRun excess{};
  for (const int group : {0, 1}) {
    while (true) {
      const auto [positive, negative] = sums_of_group(run, limits, group);
      const int overshoot = limits.overshoot(positive, negative);
      if (overshoot <= 0) break;
      const int sign = positive > negative ? 1 : -1;
      int largest = group * limits.pack() / 2;
      for (int i = largest; i < limits.run(); ++i)
        if (limits.group_of(i) == group && sign * run[i] > sign * run[largest]) largest = i;
      const int taken = sign * std::min(overshoot, sign * run[largest]);
      run[largest] -= taken;
      excess[largest] += taken;
    }
  }
  return excess;
}

/// Splits weights a run of one vector of columns at a time.
class WeightSplitter {
 public:
  WeightSplitter(const Tensor& weights, const WeightMatrices& matrices, const WeightLimits& limits)
      : bytes_(weights.bytes().begin(), weights.bytes().end()),
        matrices_(matrices),
        limits_(limits),
        vectors_in_matrix_(ceil_div(matrices.columns, limits.lanes)) {}

  int64_t vectors() const { return matrices_.count * vectors_in_matrix_; }
  int64_t step_count() const { return std::ssize(steps_); }

  /// Returns false if a step would overflow.
  bool split_run(int64_t vector, int64_t tap, int64_t first_channel) {
    const int64_t first_column = vector % vectors_in_matrix_ * limits_.lanes;
    const int64_t columns = std::min<int64_t>(limits_.lanes, matrices_.columns - first_column);
    const int64_t length = std::min<int64_t>(limits_.run(), matrices_.channels - first_channel);
    const int64_t column_stride = matrices_.are_filters ? matrices_.channels * matrices_.taps : 1;
    const int64_t channel_stride = matrices_.are_filters ? matrices_.taps : matrices_.columns;
    const int64_t matrix_size = matrices_.columns * matrices_.channels * matrices_.taps;
    auto* stored = reinterpret_cast<int8_t*>(bytes_.data()) +
                   vector / vectors_in_matrix_ * matrix_size + first_column * column_stride +
                   first_channel * channel_stride + tap;

    first_of_run_ = steps_.size();
    for (int64_t lane = 0; lane < columns; ++lane, stored += column_stride) {
      WeightRun weights{};
      for (int64_t i = 0; i < length; ++i) weights[i] = int{stored[i * channel_stride]};
      const std::span run = std::span(weights).first(limits_.run());
      if (is_within(run, limits_)) continue;
      const WeightRun excess = take_excess(run, limits_);
      for (int64_t i = 0; i < length; ++i)
        stored[i * channel_stride] = static_cast<int8_t>(weights[i]);
      for (int first = 0; first < length; first += limits_.pack()) {
        const auto pack = std::span(excess).subspan(first, limits_.pack());
        if (std::ranges::all_of(pack, [](int weight) { return weight == 0; })) continue;
        if (!is_within(pack, limits_)) return false;
        ExcessStep& step = step_at(vector, tap, (first_channel + first) / limits_.pack());
        std::ranges::copy(pack, step.weights.begin() + lane * limits_.pack());
      }
    }
    return true;
  }

  SplitWeights finish(const TensorType& type) && {
    return {{type, std::move(bytes_)}, std::move(steps_)};
  }

 private:
  /// The columns of a vector share the step for a pack.
  ExcessStep& step_at(int64_t vector, int64_t tap, int64_t pack) {
    for (ExcessStep& step : std::span(steps_).subspan(first_of_run_))
      if (step.pack == pack) return step;
    steps_.push_back(
        {vector, tap, pack, std::vector<int8_t>(int64_t{limits_.lanes} * limits_.pack())});
    return steps_.back();
  }

  Bytes bytes_;
  WeightMatrices matrices_;
  WeightLimits limits_;
  int64_t vectors_in_matrix_;
  std::vector<ExcessStep> steps_;
  size_t first_of_run_ = 0;  ///< The steps from this one on belong to the current run.
};

/// Rounds up to 2, 3, 4, 6, 8, 12 and so on, so that like layers have equal tasks and share a
/// kernel.
int64_t coarse_count(int64_t count) {
  if (count == 0) return 0;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
  return count <= power / 4 * 3 ? power / 4 * 3 : power;
}

}  // namespace

double WeightLimits::cost() const {
  // This lies between llvm-mca's figures for a Cortex-A53 and an A72.
  if (activations == ElementType::Int8) return 0.6;
  // These are measured on a Zen 3.
  if (products == 2) return 0.82;
  return products == 4 ? 0.68 : 0.62;
}

std::vector<WeightLimits> weight_limits(const Target& target) {
  using enum ElementType;
  if (target.byte_dot() != ByteDot::None) return {};
  // NEON widens beside its multiplications, so longer sums would gain next to nothing. Two products
  // allow all weights but -128.
  if (target.has("neon")) return {{Int8, 2, target.lanes(Int16)}};
  // SSE4.2 implies SSSE3, which brought pmaddubsw.
  if (!target.has("sse4.2")) return {};
  const int lanes = target.lanes(Int32);
  return {{UInt8, 2, lanes}, {UInt8, 4, lanes}, {UInt8, kLongestRun / 2, lanes}};
}

std::optional<WeightLimits> proven_limits(const ShortSums& proof, const Target& target) {
  for (const WeightLimits& limits : weight_limits(target))
    if (limits.products == proof.products) return limits;
  return std::nullopt;
}

WeightMatrices WeightMatrices::of(const Node& product, const FixedShape& weights) {
  const std::span shape(weights);
  if (const auto* conv = product.as<Conv>())
    return {conv->groups, shape[0] / conv->groups, shape[1], element_count(taps_of(conv->window)),
            true};
  return {element_count(FixedShape(shape.begin(), shape.end() - 2)), shape.back(),
          shape[shape.size() - 2]};
}

std::optional<SplitWeights> split_weights(const Tensor& weights, const WeightMatrices& matrices,
                                          const WeightLimits& limits, int64_t most_steps) {
  WeightSplitter splitter(weights, matrices, limits);
  for (int64_t vector = 0; vector < splitter.vectors(); ++vector)
    for (int64_t channel = 0; channel < matrices.channels; channel += limits.run())
      for (int64_t tap = 0; tap < matrices.taps; ++tap)
        if (!splitter.split_run(vector, tap, channel) || splitter.step_count() > most_steps)
          return std::nullopt;
  return std::move(splitter).finish(weights.type());
}

ShortSums prove_short_sums(const Tensor& weights, const WeightMatrices& matrices,
                           const Target& target) {
  ShortSums best;
  double least_cost = 1;
  const std::vector<WeightLimits> all = weight_limits(target);
  for (const WeightLimits& limits : all | std::views::reverse) {
    // Longer sums than a tap has channels for would gain nothing.
    if (limits.products > all.front().products && limits.run() / 2 >= matrices.channels) continue;
    const auto steps =
        static_cast<double>(matrices.count * ceil_div(matrices.columns, limits.lanes) *
                            matrices.taps * ceil_div(matrices.channels, limits.pack()));
    const double affordable = (least_cost - limits.cost()) * steps / kCostOfExcessStep;
    if (affordable <= 0) break;
    const std::optional<SplitWeights> split =
        split_weights(weights, matrices, limits, static_cast<int64_t>(affordable));
    if (!split) continue;
    const int64_t excess = std::ssize(split->excess);
    best = {limits.products, coarse_count(excess)};
    least_cost = limits.cost() + kCostOfExcessStep * static_cast<double>(excess) / steps;
  }
  return best;
}

}  // namespace onnxc

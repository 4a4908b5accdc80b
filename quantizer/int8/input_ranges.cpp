#include "quantizer/int8/input_ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

namespace onnxc {
namespace {

constexpr int kSteps = UINT8_MAX;

/// A Recipe gives each channel the wider of two ranges: its own, and one that evens out the
/// channels.
struct Recipe {
  /// The channel's own range is what the samples filled, times this.
  double headroom = 1;
  /// The even range is SmoothQuant's, `width^a / weights^(1 - a)`, for this `a`. Without one it is
  /// the same for all channels.
  std::optional<double> smoothing;
  /// At 1, the even ranges just hold all that the samples filled.
  double evenness = 1;
};

/// A Span is how far a channel reaches to either side of zero.
struct Span {
  double below = 0;
  double above = 0;

  double width() const { return below + above; }
};

Span union_of(const std::vector<Span>& spans) {
  return {std::ranges::max(spans, {}, &Span::below).below,
          std::ranges::max(spans, {}, &Span::above).above};
}

/// A Filter holds the largest weight that one output channel has for each of its input channels.
struct Filter {
  int64_t first_channel = 0;
  std::vector<float> peaks;
  double count = 0;  ///< The filter stands for this many, times their taps.
};

class RangeSearch {
 public:
  RangeSearch(const ChannelStatistics& statistics, const std::vector<const Product*>& readers)
      : statistics_(statistics),
        channel_axis_(readers.front()->channel_axis),
        needs_one_zero_(std::ranges::any_of(readers, &Product::has_padding)),
        gains_(statistics.channels().size()) {
    for (const Product* reader : readers) add_reader(*reader);
    for (const ChannelStatistics::Channel& channel : statistics.channels())
      variances_.push_back(statistics.variance(channel));
  }

  InputRanges best() const {
    // A single sample has only itself to be judged on, and there tight ranges always look best.
    constexpr double kBlindHeadroom = 1.5;
    const int second = statistics_.count(1) > 0 ? 1 : 0;
    // So few values tell nothing of their own channel, so each gets room for those of all.
    constexpr int64_t kFewestValues = 12;
    if (statistics_.count() < kFewestValues)
      return ranges({.headroom = 1.2}, std::vector(gains_.size(), union_of(spans(0, second))));
    const std::vector<Span> first_spans = spans(0, 0);
    const std::vector<Span> second_spans = spans(second, second);
    Recipe best;
    double least = std::numeric_limits<double>::infinity();
    for (const std::optional<double> smoothing : {std::optional<double>(), {0.25}, {0.5}, {0.75}}) {
      for (const double evenness : {1.4, 1.0, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.02}) {
        for (const double headroom : {0.7, 1.0, 1.15, 1.3, 1.6, 2.0}) {
          const Recipe recipe{headroom, smoothing, evenness};
          if (second == 0 && (evenness < 1 || headroom < kBlindHeadroom)) continue;
          const InputRanges of_first = ranges(recipe, first_spans);
          const double error =
              error_in_weights(of_first) +
              (error_in_input(of_first, second) + error_in_input(ranges(recipe, second_spans), 0)) /
                  2;
          if (error < least) std::tie(least, best) = std::pair(error, recipe);
        }
      }
    }
    return ranges(best, spans(0, second));
  }

 private:
  void add_reader(const Product& product) {
    // A few filters tell how hard all are to round, except that each group needs one.
    constexpr int64_t kMostFilters = 64;
    const int64_t stride =
        std::clamp<int64_t>(product.outputs / kMostFilters, 1, product.outputs_in_group());
    for (int64_t n = 0; n < product.outputs; ++n) {
      const std::vector<float> weights = product.filter(n);
      Filter filter{product.first_channel(n), std::vector<float>(product.channels),
                    static_cast<double>(stride * product.taps)};
      for (int64_t channel = 0; channel < product.channels; ++channel) {
        for (const float weight :
             std::span(weights).subspan(channel * product.taps, product.taps)) {
          gains_[filter.first_channel + channel] += double{weight} * weight;
          filter.peaks[channel] = std::max(filter.peaks[channel], std::abs(weight));
        }
      }
      if (n % stride == 0) filters_.push_back(std::move(filter));
    }
  }

  /// Returns what the samples of two folds, or of one that is given twice, have filled.
  std::vector<Span> spans(int fold, int other) const {
    std::vector<Span> all;
    Span total;
    for (const ChannelStatistics::Channel& channel : statistics_.channels()) {
      all.push_back(
          {std::max(channel.negative[fold].largest(), channel.negative[other].largest()),
           std::max(channel.positive[fold].largest(), channel.positive[other].largest())});
      total = {total.below + all.back().below, total.above + all.back().above};
    }
    if (!needs_one_zero_ || total.below == 0 || total.above == 0) return all;
    const double zero =
        std::clamp(std::round(kSteps * total.below / total.width()), 1.0, kSteps - 1.0);
    for (Span& span : all) {
      const double scale = std::max(span.below / zero, span.above / (kSteps - zero));
      span = {zero * scale, (kSteps - zero) * scale};
    }
    return all;
  }

  /// Returns ranges in the proportions that the recipe asks for, which just hold the spans.
  std::vector<double> even_widths(const Recipe& recipe, const std::vector<Span>& spans,
                                  double widest) const {
    // A channel that was silent on the samples, or that no weight reads, must not get an extreme.
    constexpr double kLeastWidth = 1e-2;
    constexpr double kLeastGain = 1e-4;
    const double mean_width = std::transform_reduce(spans.begin(), spans.end(), 0.0, std::plus(),
                                                    std::mem_fn(&Span::width)) /
                              spans.size();
    const double mean_gain = std::reduce(gains_.begin(), gains_.end()) / gains_.size();
    std::vector<double> widths(spans.size(), widest);
    if (!recipe.smoothing || mean_gain == 0 || mean_width == 0) return widths;
    double factor = 0;
    for (size_t c = 0; c < spans.size(); ++c) {
      widths[c] =
          std::pow(std::max(spans[c].width() / mean_width, kLeastWidth), *recipe.smoothing) /
          std::pow(std::max(gains_[c] / mean_gain, kLeastGain), (1 - *recipe.smoothing) / 2);
      factor = std::max(factor, spans[c].width() / widths[c]);
    }
    for (double& width : widths) width *= factor;
    return widths;
  }

  InputRanges ranges(const Recipe& recipe, const std::vector<Span>& spans) const {
    const Span whole = union_of(spans);
    const double share_below = whole.width() > 0 ? whole.below / whole.width() : 0;
    const std::vector<double> even =
        even_widths(recipe, spans, std::ranges::max(spans, {}, &Span::width).width());
    InputRanges result{channel_axis_};
    for (size_t c = 0; c < spans.size(); ++c) {
      constexpr double kNarrowest = 1e-20;
      const Span own{recipe.headroom * spans[c].below, recipe.headroom * spans[c].above};
      const double width = std::max({own.width(), recipe.evenness * even[c], kNarrowest});
      // Spare room goes to the side on which other channels reach far.
      const double below = own.below + (width - own.width()) * share_below;
      const double zero = kSteps * (needs_one_zero_ ? share_below : below / width);
      result.scales.push_back(static_cast<float>(width / kSteps));
      result.zeros.push_back(std::clamp(static_cast<int>(std::round(zero)), 0, kSteps));
    }
    return result;
  }

  /// Estimates the squared error in a row of the results that comes from rounding and clipping the
  /// inputs of `fold`.
  double error_in_input(const InputRanges& ranges, int fold) const {
    // Clipping errs to one side and where features are strongest, so later layers do not average it
    // out as they do rounding.
    constexpr double kHarmOfClipping = 16;
    const int64_t count = statistics_.count(fold);
    double error = 0;
    for (size_t c = 0; c < gains_.size(); ++c) {
      const ChannelStatistics::Channel& channel = statistics_.channels()[c];
      const float scale = ranges.scales[c];
      const double rounding =
          kRoundingVariance * scale * scale * channel.nonzero / statistics_.count();
      const double clipping =
          channel.negative[fold].clipping_error(scale * ranges.zeros[c], count) +
          channel.positive[fold].clipping_error(scale * (kSteps - ranges.zeros[c]), count);
      error += gains_[c] * (rounding + kHarmOfClipping * clipping / count);
    }
    return error;
  }

  /// Estimates the same for rounding the weights, once the scales are multiplied into them.
  double error_in_weights(const InputRanges& ranges) const {
    double error = 0;
    for (const Filter& filter : filters_) {
      double peak = 0;
      double variance_of_codes = 0;
      for (size_t at = 0, c = filter.first_channel; at < filter.peaks.size(); ++at, ++c) {
        const double scale = ranges.scales[c];
        peak = std::max(peak, filter.peaks[at] * scale);
        variance_of_codes += variances_[c] / (scale * scale);
      }
      error += filter.count * kRoundingVariance * std::pow(peak / INT8_MAX, 2) * variance_of_codes;
    }
    // The weights make up for about half of each other's errors.
    return error / 2;
  }

  const ChannelStatistics& statistics_;
  int channel_axis_;
  bool needs_one_zero_;
  /// Each entry sums the squares of the weights that read a channel.
  std::vector<double> gains_;
  std::vector<double> variances_;
  std::vector<Filter> filters_;
};

}  // namespace

Tensor InputRanges::rounded(const Tensor& input) const {
  const Planes planes(input.shape(), channel_axis);
  std::vector<float> values(input.elements<float>().begin(), input.elements<float>().end());
  float* next = values.data();
  for (int64_t outer = 0; outer < planes.outer; ++outer) {
    for (size_t c = 0; c < scales.size(); ++c, next += planes.inner) {
      const float scale = scales[c];
      const float inverse = 1 / scale;
      const auto lowest = static_cast<float>(-zeros[c]);
      for (float& value : std::span(next, planes.inner))
        value = std::rint(std::clamp(value * inverse, lowest, lowest + kSteps)) * scale;
    }
  }
  return Tensor::from(input.type(), values);
}

InputRanges choose_ranges(const ChannelStatistics& statistics,
                          const std::vector<const Product*>& readers) {
  return RangeSearch(statistics, readers).best();
}

}  // namespace onnxc

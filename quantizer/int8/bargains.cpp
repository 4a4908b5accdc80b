#include "quantizer/int8/bargains.h"

#include <algorithm>
#include <cmath>

namespace onnxc {
namespace {

/// An error below this is worth no time at all.
constexpr double kNegligibleError = 0.01;
/// A poor bargain causes at least this share of the squared error.
constexpr double kLeastShareOfError = 0.1;
/// That share is also at least this many times the share of the time that it saves.
constexpr double kPoorExchange = 10;
/// Faster forms may make a tensor's error this many times as large.
constexpr double kGrowthForSpeed = 1.15;

class Bargainer {
 public:
  Bargainer(const std::vector<Bargain>& layers, double max_error)
      : layers_(layers), most_squared_(max_error * max_error), forms_(layers.size()) {
    for (size_t i = 0; i < layers.size(); ++i)
      if (!layers[i].forms.empty()) forms_[i] = 0;
  }

  std::vector<std::optional<size_t>> run() {
    while (const std::optional<size_t> layer = poorest_bargain()) forms_[*layer].reset();
    Errors room = totals();
    for (auto& [value, squared] : room) {
      const double grown = std::max(kGrowthForSpeed * kGrowthForSpeed * squared,
                                    kNegligibleError * kNegligibleError);
      squared = std::min(grown, most_squared_) - squared;
    }
    while (const std::optional<size_t> layer = best_to_hasten(room)) {
      for (const auto& [value, squared] : layers_[*layer].squared_errors)
        room[value] -= squared * next_step(*layer).error_factor;
      ++forms_[*layer].value();
    }
    return forms_;
  }

 private:
  using Errors = std::map<ValueId, double>;

  /// Returns the squared errors while all quantised layers have their first form.
  Errors totals() const {
    Errors totals;
    for (size_t i = 0; i < layers_.size(); ++i)
      if (forms_[i])
        for (const auto& [value, squared] : layers_[i].squared_errors) totals[value] += squared;
    return totals;
  }

  std::optional<size_t> poorest_bargain() const {
    const Errors errors = totals();
    if (errors.empty()) return std::nullopt;
    const auto [worst, total] = *std::ranges::max_element(errors, {}, &Errors::value_type::second);
    const bool is_too_large = total > most_squared_;
    if (!is_too_large && total <= kNegligibleError * kNegligibleError) return std::nullopt;
    double seconds = 0;
    for (size_t i = 0; i < layers_.size(); ++i)
      seconds += forms_[i] ? layers_[i].forms.front().seconds : layers_[i].float_seconds;

    std::optional<size_t> poorest;
    double poorest_exchange = is_too_large ? 0 : kPoorExchange;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const Bargain& layer = layers_[i];
      if (!forms_[i] || !layer.squared_errors.contains(worst)) continue;
      const double share = layer.squared_errors.at(worst) / total;
      const double exchange = share * seconds / (layer.float_seconds - layer.forms.front().seconds);
      if (exchange > poorest_exchange && (is_too_large || share >= kLeastShareOfError))
        std::tie(poorest, poorest_exchange) = std::pair(i, exchange);
    }
    return poorest;
  }

  /// Returns the seconds that the layer's next form saves, and what it adds to the error factor.
  Bargain::Form next_step(size_t layer) const {
    const auto forms = std::span(layers_[layer].forms).subspan(forms_[layer].value());
    return {forms[0].seconds - forms[1].seconds,
            std::max(forms[1].error_factor - forms[0].error_factor, 0.0)};
  }

  /// Returns the layer whose next form fits the `room` for errors, and takes least of it for each
  /// second saved.
  std::optional<size_t> best_to_hasten(const Errors& room) const {
    std::optional<size_t> best;
    double best_price = INFINITY;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const std::optional<size_t> form = forms_[i];
      if (!form || *form + 1 == layers_[i].forms.size()) continue;
      const Bargain::Form step = next_step(i);
      double share = 0;
      for (const auto& [value, squared] : layers_[i].squared_errors)
        if (const double added = squared * step.error_factor; added > 0)
          share = std::max(share, added / std::max(room.at(value), 0.0));
      if (share <= 1 && share / step.seconds < best_price)
        std::tie(best, best_price) = std::pair(i, share / step.seconds);
    }
    return best;
  }

  const std::vector<Bargain>& layers_;
  double most_squared_;
  std::vector<std::optional<size_t>> forms_;
};

}  // namespace

double Bargain::error(size_t form) const {
  double largest = 0;
  for (const auto& [value, squared] : squared_errors) largest = std::max(largest, squared);
  return std::sqrt(largest * forms.at(form).error_factor);
}

std::vector<std::optional<size_t>> strike_bargains(const std::vector<Bargain>& layers,
                                                   double max_error) {
  return Bargainer(layers, max_error).run();
}

}  // namespace onnxc

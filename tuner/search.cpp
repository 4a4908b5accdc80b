#include "tuner/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace onnxc {
namespace {

/// How far, as a logarithm, a config about which nothing is known may beat its prediction.
constexpr double kDoubt = 0.25;
/// How much the mean error counts beside the errors of like configs.
constexpr double kWeightOfMean = 0.3;
/// That of two configs that differ in one knob, by a factor of about two at most.
constexpr double kLikenessOfNeighbours = 0.28;

/// 1 for the same config, and less for each knob that differs, the more so the further apart.
double likeness(const Config& a, const Config& b) {
  if (a.template_name != b.template_name) return 0;
  double result = 1;
  for (const auto& [name, value] : a.knobs) {
    const auto [low, high] = std::minmax(value, b.knobs.at(name));
    if (low != high) result *= 0.15 + 0.3 * static_cast<double>(low) / static_cast<double>(high);
  }
  return result;
}

}  // namespace

Search::Search(const std::vector<Candidate>& candidates) {
  entries_.reserve(candidates.size());
  for (const Candidate& candidate : candidates) entries_.push_back({candidate});
}

void Search::observe(const Config& config, std::optional<double> seconds) {
  const auto observed = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.candidate.config == config; });
  if (observed == entries_.end() || std::exchange(observed->tried, true) || !seconds) return;

  const double error = std::log(*seconds / observed->candidate.estimated_seconds);
  wrong_outputs_.erase(config.template_name);
  total_error_ += error;
  ++timed_;
  if (!fastest_ || *seconds < fastest_->seconds) fastest_ = {config, *seconds, error};
  for (Entry& entry : entries_) {
    const double weight = likeness(entry.candidate.config, config);
    entry.evidence += weight;
    entry.weighted_error += weight * error;
  }
}

void Search::observe_wrong_output(const Config& config) {
  observe(config, std::nullopt);
  ++wrong_outputs_[config.template_name];
}

void Search::recommend(const Config& config) {
  for (Entry& entry : entries_)
    if (entry.candidate.config == config) entry.is_recommended = true;
}

void Search::set_in_flight(const Config& config, bool in_flight) {
  for (Entry& entry : entries_)
    if (entry.candidate.config == config) entry.in_flight = in_flight;
}

double Search::estimate(const Entry& entry) const {
  const auto wrong = wrong_outputs_.find(entry.candidate.config.template_name);
  return std::ldexp(entry.candidate.estimated_seconds,
                    wrong == wrong_outputs_.end() ? 0 : wrong->second - 1);
}

double Search::hoped_error(const Entry& entry) const {
  const double expected = (entry.weighted_error + kWeightOfMean * total_error_ / timed_) /
                          (entry.evidence + kWeightOfMean);
  const double hoped = expected - kDoubt / std::sqrt(1 + 6 * entry.evidence + 0.3 * timed_);
  // A mean never promises more than the best of its parts, so by it alone no slope would be
  // descended.
  const double nearness = likeness(entry.candidate.config, fastest_->config);
  return nearness >= kLikenessOfNeighbours
             ? std::min(hoped, fastest_->error - kDoubt * nearness / 2)
             : hoped;
}

std::optional<Search::Proposal> Search::propose(std::optional<double> best_seconds) const {
  const bool is_first = !best_seconds || timed_ == 0;
  const Entry* best = nullptr;
  double hoped_seconds = is_first ? INFINITY : *best_seconds;
  for (const Entry& entry : entries_) {
    if (entry.tried || entry.in_flight) continue;
    double seconds = estimate(entry) * (is_first ? 1 : std::exp(hoped_error(entry)));
    if (entry.is_recommended && !is_first)
      seconds = std::min(seconds, *best_seconds * std::exp(-kDoubt));
    if (seconds >= hoped_seconds) continue;
    best = &entry;
    hoped_seconds = seconds;
  }
  if (best == nullptr) return std::nullopt;
  return Proposal{best->candidate.config, is_first ? 1 : 1 - hoped_seconds / *best_seconds};
}

}  // namespace onnxc

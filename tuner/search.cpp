#include "tuner/search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace onnxc {
namespace {

/// A config about which nothing is known may beat its prediction by this much, as a logarithm.
constexpr double kDoubt = 0.25;
/// The mean error of all timed configs has this weight beside the errors of similar configs.
constexpr double kWeightOfMean = 0.3;
/// Configs are at least this similar if they differ in one knob, by a factor of about two at most.
constexpr double kSimilarityOfNeighbours = 0.28;

/// Returns 1 for equal configs and 0 for different templates. Each knob that differs lowers the
/// result, the more so the further apart its values are.
double similarity(const Config& a, const Config& b) {
  if (a.template_name != b.template_name || a.stages.size() != b.stages.size()) return 0;
  double result = 1;
  for (size_t stage = 0; stage < a.stages.size(); ++stage)
    result *= similarity(a.stages[stage], b.stages[stage]);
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

Search::Entry* Search::find(const Config& config) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.candidate.config == config; });
  return found == entries_.end() ? nullptr : &*found;
}

bool Search::add(const Config& config, const Config& like) {
  const Entry* model = find(like);
  if (model == nullptr || find(config) != nullptr) return false;
  Entry entry{{config, model->candidate.estimated_seconds}};
  for (const Timed& timed : timed_) learn(entry, timed);
  entries_.push_back(std::move(entry));
  return true;
}

void Search::learn(Entry& entry, const Timed& timed) {
  const double weight = similarity(entry.candidate.config, timed.config);
  entry.evidence += weight;
  entry.weighted_error += weight * timed.error;
}

void Search::observe(const Config& config, std::optional<double> seconds) {
  Entry* observed = find(config);
  if (observed == nullptr || std::exchange(observed->tried, true) || !seconds) return;

  const double error = std::log(*seconds / observed->candidate.estimated_seconds);
  wrong_outputs_.erase(config.template_name);
  total_error_ += error;
  timed_.push_back({config, *seconds, error});
  if (!fastest_ || *seconds < fastest_->seconds) fastest_ = timed_.back();
  for (Entry& entry : entries_) learn(entry, timed_.back());
}

void Search::observe_wrong_output(const Config& config) {
  observe(config, std::nullopt);
  ++wrong_outputs_[config.template_name];
}

void Search::recommend(const Config& config) {
  const auto similarity_of = [&](const Entry& entry) {
    return similarity(entry.candidate.config, config);
  };
  const auto most_similar = std::ranges::max_element(entries_, {}, similarity_of);
  if (similarity_of(*most_similar) > 0) most_similar->is_recommended = true;
}

void Search::set_in_flight(const Config& config, bool in_flight) {
  if (Entry* entry = find(config)) entry->in_flight = in_flight;
}

double Search::estimate(const Entry& entry) const {
  const auto wrong = wrong_outputs_.find(entry.candidate.config.template_name);
  return std::ldexp(entry.candidate.estimated_seconds,
                    wrong == wrong_outputs_.end() ? 0 : wrong->second - 1);
}

double Search::hoped_error(const Entry& entry) const {
  const auto trials = static_cast<double>(timed_.size());
  const double expected = (entry.weighted_error + kWeightOfMean * total_error_ / trials) /
                          (entry.evidence + kWeightOfMean);
  const double hoped = expected - kDoubt / std::sqrt(1 + 6 * entry.evidence + 0.3 * trials);
  // A weighted mean never predicts a lower error than the best one seen, so by itself it would stop
  // the search early. The fastest config's neighbours are therefore hoped to beat it a little.
  const double nearness = similarity(entry.candidate.config, fastest_->config);
  return nearness >= kSimilarityOfNeighbours
             ? std::min(hoped, fastest_->error - kDoubt * nearness / 2)
             : hoped;
}

std::optional<Search::Proposal> Search::propose(std::optional<double> best_seconds) const {
  const bool is_first = !best_seconds || timed_.empty();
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

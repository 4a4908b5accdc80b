#include "tuner/job.h"

#include <algorithm>
#include <utility>

namespace onnxc {

Job::Job(const Workload& workload, std::span<const Record* const> records)
    : workload_(workload), search_(workload.candidates) {
  const bool has_logged_choice = std::ranges::any_of(records, &Record::is_choice);
  for (const Record* record : records) {
    // If nothing has ever worked, the device may have been at fault, and may have been mended.
    if (!has_logged_choice && record->config == workload.fallback().config) continue;
    if (record->kind == RecordKind::Failure) {
      rule_out(record->config, record->cause);
      continue;
    }
    const bool is_relative = record->ratio && best_seconds_;
    note_time(record->config, is_relative ? *best_seconds_ * *record->ratio : record->seconds,
              record->is_choice());
    if (record->is_choice()) earlier_choice_ = record->config;
  }
  next_ = search_.propose(best_seconds_);
}

const TestProblem& Job::problem() {
  if (!problem_) problem_.emplace(*workload_.task);
  return *problem_;
}

std::optional<Job::Priority> Job::priority() const {
  if (!next_ || (!champion_ && !in_flight_.empty())) return std::nullopt;
  if (!best_seconds_) return Priority(has_failed_ ? 1 : 2, workload_.estimated_seconds());
  const auto tasks = static_cast<double>(workload_.positions.size());
  return Priority(0, tasks * *best_seconds_ * next_->hoped_gain / trial_seconds_);
}

std::vector<Config> Job::take(size_t most) {
  std::vector<Config> configs;
  do {
    configs.push_back(earlier_choice_.value_or(next_->config));
    in_flight_.insert(configs.back());
    search_.set_in_flight(configs.back(), true);
    next_ = search_.propose(best_seconds_);
  } while (champion_ && next_ && configs.size() < most);
  return configs;
}

void Job::give_back(std::span<const Config> configs) {
  for (const Config& config : configs) {
    in_flight_.erase(config);
    search_.set_in_flight(config, false);
  }
  next_ = search_.propose(best_seconds_);
}

void Job::learn_from(const Record& choice) {
  if (choice.shape != workload_.task->result().type.shape) return;
  search_.recommend(choice.config);
  next_ = search_.propose(best_seconds_);
}

std::optional<double> Job::note_result(const Contender& contender, const TaskBench::Result& result,
                                       const std::optional<Contender>& rival) {
  const double seconds = rival ? seconds_.at(rival->config) * *result.ratio : result.seconds;
  const std::optional<double> ratio =
      rival ? std::optional(seconds / *best_seconds_) : std::nullopt;
  note_time(contender.config, seconds, result.has_won);
  earlier_choice_.reset();
  if (result.has_won) champion_ = contender;
  return ratio;
}

bool Job::note_failure(const Config& config, FailureCause cause) {
  has_failed_ = true;
  // The earlier choice may have met a passing fault. If not, the next config to work replaces it.
  if (is_rematch(config) &&
      (cause == FailureCause::DeviceLost || !std::exchange(has_earlier_choice_failed_, true)))
    return false;
  rule_out(config, cause);
  return true;
}

/// A config keeps its first time, which is the one that later ratios refer to.
void Job::note_time(const Config& config, double seconds, bool is_best) {
  seconds = seconds_.try_emplace(config, seconds).first->second;
  search_.observe(config, seconds);
  if (is_best) best_seconds_ = seconds;
}

void Job::rule_out(const Config& config, FailureCause cause) {
  // Once is chance. Twice, and it may be the config that brings the board down.
  if (cause == FailureCause::DeviceLost && (++losses_[config] < 2 || is_rematch(config))) return;
  if (is_rematch(config)) {
    search_ = Search(workload_.candidates);
    seconds_.clear();
    best_seconds_.reset();
    earlier_choice_.reset();
  }
  if (cause == FailureCause::WrongOutput) {
    search_.observe_wrong_output(config);
  } else {
    search_.observe(config, std::nullopt);
  }
}

}  // namespace onnxc

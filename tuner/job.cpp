#include "tuner/job.h"

#include <algorithm>
#include <utility>

namespace onnxc {

Job::Job(const Workload& workload, std::span<const Record* const> records,
         std::optional<Config> inherited)
    : workload_(workload), search_(workload.candidates), inherited_choice_(std::move(inherited)) {
  if (inherited_choice_) {
    start_from_inherited(records);
  } else {
    resume(records);
  }
  next_ = search_.propose(best_seconds_);
}

void Job::resume(std::span<const Record* const> records) {
  const bool has_logged_choice = std::ranges::any_of(records, &Record::is_choice);
  for (const Record* record : records) {
    // If no config has ever worked, the device may have been at fault. It may have been mended
    // since, so the fallback gets another try.
    if (!has_logged_choice && record->config == workload_.fallback().config) continue;
    if (record->kind == RecordKind::Failure) {
      rule_out(record->config, record->cause);
      continue;
    }
    const bool is_relative = record->ratio && best_seconds_;
    note_time(record->config, is_relative ? *best_seconds_ * *record->ratio : record->seconds,
              record->is_choice());
    if (record->is_choice()) resumed_choice_ = record->config;
  }
}

/// The records' kernels keep their times, but none of them has been compared with the inherited
/// config's new kernel. So the fastest of them is tried again, and so is an untimed fallback.
void Job::start_from_inherited(std::span<const Record* const> records) {
  const auto fastest = std::ranges::min_element(records, {}, [](const Record* record) {
    return std::pair(record->kind == RecordKind::Failure, record->seconds);
  });
  for (const Record* record : records) {
    if (record->kind == RecordKind::Failure) {
      rule_out(record->config, record->cause);
    } else if (record->config == (*fastest)->config) {
      search_.recommend(record->config);
    } else {
      note_time(record->config, record->seconds, /*is_best=*/false);
    }
  }
  search_.recommend(workload_.fallback().config);
}

const TestProblem& Job::test_problem() {
  if (!test_problem_) test_problem_.emplace(*workload_.task);
  return *test_problem_;
}

std::optional<Job::Priority> Job::priority() const {
  if (!next_ || (!incumbent_ && !in_flight_.empty())) return std::nullopt;
  if (!best_seconds_) return Priority(has_failed_ ? 1 : 2, workload_.estimated_seconds());
  const auto tasks = static_cast<double>(workload_.positions.size());
  return Priority(0, tasks * *best_seconds_ * next_->hoped_gain / trial_seconds_);
}

std::vector<Config> Job::take(size_t most) {
  std::vector<Config> configs;
  do {
    configs.push_back(resumed_choice_.value_or(inherited_choice_.value_or(next_->config)));
    in_flight_.insert(configs.back());
    search_.set_in_flight(configs.back(), true);
    next_ = search_.propose(best_seconds_);
  } while (incumbent_ && next_ && configs.size() < most);
  return configs;
}

void Job::give_back(std::span<const Config> configs) {
  for (const Config& config : configs) {
    in_flight_.erase(config);
    search_.set_in_flight(config, false);
  }
  next_ = search_.propose(best_seconds_);
}

void Job::recommend(const Config& config) {
  search_.recommend(config);
  next_ = search_.propose(best_seconds_);
}

std::optional<double> Job::note_result(const BuiltCandidate& candidate,
                                       const TaskBench::Result& result,
                                       const std::optional<BuiltCandidate>& baseline) {
  const double seconds = baseline ? seconds_.at(baseline->config) * *result.ratio : result.seconds;
  const std::optional<double> ratio =
      baseline ? std::optional(seconds / *best_seconds_) : std::nullopt;
  note_time(candidate.config, seconds, result.has_won);
  resumed_choice_.reset();
  inherited_choice_.reset();
  if (result.has_won) incumbent_ = candidate;
  return ratio;
}

bool Job::note_failure(const Config& config, FailureCause cause) {
  has_failed_ = true;
  // The resumed choice has worked before, so it is forgiven one failure and any lost device.
  if (is_resumed_choice(config) &&
      (cause == FailureCause::DeviceLost || !std::exchange(has_resumed_choice_failed_, true)))
    return false;
  rule_out(config, cause);
  return true;
}

/// A config keeps its first time, because later ratios refer to that one.
void Job::note_time(const Config& config, double seconds, bool is_best) {
  seconds = seconds_.try_emplace(config, seconds).first->second;
  search_.observe(config, seconds);
  if (is_best) best_seconds_ = seconds;
}

void Job::rule_out(const Config& config, FailureCause cause) {
  // One lost device may be chance. After a second, the config may be what brings the board down.
  if (cause == FailureCause::DeviceLost &&
      (++device_losses_[config] < 2 || is_resumed_choice(config)))
    return;
  if (inherited_choice_ == config) inherited_choice_.reset();
  if (is_resumed_choice(config)) {
    // The other configs lost to this one, and their times are relative to it, so they start afresh.
    search_ = Search(workload_.candidates);
    seconds_.clear();
    best_seconds_.reset();
    resumed_choice_.reset();
  }
  if (cause == FailureCause::WrongOutput) {
    search_.observe_wrong_output(config);
  } else {
    search_.observe(config, std::nullopt);
  }
}

}  // namespace onnxc

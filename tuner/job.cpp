#include "tuner/job.h"

#include <algorithm>
#include <utility>

#include "tuner/kernel_hash.h"
#include "tuner/neighbours.h"

namespace onnxc {

Job::Job(const Workload& workload, std::span<const Record* const> records,
         std::optional<Config> inherited, const Target* explored)
    : workload_(workload),
      explored_(explored),
      search_(workload.candidates),
      inherited_choice_(std::move(inherited)) {
  if (inherited_choice_) {
    start_from_inherited(records);
  } else {
    resume(records);
  }
  propose_next();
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
    propose_next();
  } while (incumbent_ && next_ && configs.size() < most);
  return configs;
}

void Job::give_back(std::span<const Config> configs) {
  for (const Config& config : configs) {
    in_flight_.erase(config);
    search_.set_in_flight(config, false);
  }
  propose_next();
}

void Job::recommend(const Config& config) {
  search_.recommend(config);
  propose_next();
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
  // The log may have a config that no template lists today.
  search_.add(config, workload_.fallback().config);
  search_.observe(config, seconds);
  if (!is_best) return;
  best_seconds_ = seconds;
  if (explored_ == nullptr) return;
  for (const Config& neighbour : neighbours_of(config, workload_, *explored_))
    if (search_.add(neighbour, config)) unchecked_neighbours_.emplace(neighbour, config);
}

/// Templates clamp their knobs, so a neighbour may give the kernel that it came from.
void Job::propose_next() {
  while ((next_ = search_.propose(best_seconds_))) {
    const auto source = unchecked_neighbours_.extract(next_->config);
    const auto hash_of = [&](const Config& config) {
      return kernel_hash(*workload_.task, *explored_, config);
    };
    if (source.empty() || hash_of(source.key()) != hash_of(source.mapped())) return;
    search_.observe(source.key(), std::nullopt);
  }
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

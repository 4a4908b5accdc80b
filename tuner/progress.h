#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "ir/task.h"
#include "support/console.h"
#include "tuner/record.h"

namespace onnxc {

/// Keeps the clock and the counts of a tuning run, and shows them. A failed trial is shown by its
/// cause, never as a speed.
class Progress {
 public:
  Progress(Console& console, double budget_seconds, Timing timing)
      : console_(console), budget_seconds_(budget_seconds), timing_(timing) {}
  ~Progress() { console_.clear_status(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  double budget_seconds() const { return budget_seconds_; }
  double elapsed_seconds() const;
  double seconds_left() const { return budget_seconds_ - elapsed_seconds(); }
  int trials() const { return trials_; }
  int failed_trials() const { return failed_trials_; }

  void report_time(const Task& task, double seconds, double best_seconds);
  void report_failure(const Task& task, const Config& config, const DeviceFailure& failure);

  /// Returns one line for each cause of failure, with its count and its first case.
  std::string failure_summary() const;

 private:
  struct Failures {
    int count = 0;
    std::string first_case;
  };

  void show(const Task& task, const std::string& outcome);

  Console& console_;
  double budget_seconds_;
  Timing timing_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<double> last_shown_;
  int trials_ = 0;
  int failed_trials_ = 0;
  std::map<FailureCause, Failures> failures_;
};

}  // namespace onnxc

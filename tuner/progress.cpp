#include "tuner/progress.h"

#include <algorithm>

#include "support/progress_bar.h"
#include "tuner/workload.h"

namespace onnxc {
namespace {

constexpr double kSecondsBetweenPlainLines = 5;

/// Formats a speed with enough digits that a slow kernel is not shown as zero.
std::string gflops(const Task& task, double seconds) {
  const double rate = static_cast<double>(task.flops()) / seconds / 1e9;
  return rate >= 1 ? fmt::format("{:.1f}", rate) : fmt::format("{:.2g}", rate);
}

}  // namespace

double Progress::elapsed_seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Progress::report_time(const Task& task, double seconds, double best_seconds) {
  ++trials_;
  show(task, fmt::format("{} GFLOPS, best {}{}", gflops(task, seconds), gflops(task, best_seconds),
                         timing_ == Timing::Simulated ? " (simulated)" : ""));
}

void Progress::report_failure(const Task& task, const Config& config,
                              const DeviceFailure& failure) {
  ++trials_;
  ++failed_trials_;
  Failures& failures = failures_[failure.cause()];
  if (failures.count++ == 0)
    failures.first_case =
        fmt::format("{} with {}: {}", describe(task), to_string(config), failure.what());
  show(task, fmt::format("failed: {}", to_string(failure.cause())));
}

std::string Progress::failure_summary() const {
  std::string text;
  for (const auto& [cause, failures] : failures_)
    text += fmt::format("\n  {} x {}; the first was {}", failures.count, to_string(cause),
                        failures.first_case);
  return text;
}

void Progress::show(const Task& task, const std::string& outcome) {
  if (!console_.is_terminal() && last_shown_ &&
      elapsed_seconds() - *last_shown_ < kSecondsBetweenPlainLines)
    return;
  last_shown_ = elapsed_seconds();
  constexpr int kBarWidth = 8;
  const std::string bar =
      console_.is_terminal() ? draw_bar(elapsed_seconds() / budget_seconds_, kBarWidth) + " " : "";
  const std::string failed = failed_trials_ > 0 ? fmt::format(" ({} failed)", failed_trials_) : "";
  console_.show_status(fmt::format("{}{:2.0f}s left, trial {}{}: {}, {}", bar,
                                   std::max(seconds_left(), 0.0), trials_, failed, outcome,
                                   describe(task)));
}

}  // namespace onnxc

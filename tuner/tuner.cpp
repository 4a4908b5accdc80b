#include "tuner/tuner.h"

#include <algorithm>
#include <list>

#include "ir/printer.h"
#include "tuner/interruption.h"
#include "tuner/progress.h"
#include "tuner/search.h"

namespace onnxc {
namespace {

/// So many failures in a row mean a fault of the device or the route, not of some configs.
constexpr int kMostFailuresInARow = 8;

/// What all records of a run have in common.
Record conditions_of(const Target& target, Device& device, int threads) {
  const Device::Processor processor = device.processor(target.gpu.has_value());
  return {.target = target.name(),
          .device = processor.name,
          .threads = threads,
          .timing = processor.is_simulated ? Timing::Simulated : Timing::Measured};
}

/// The state of one workload's tuning.
struct Job {
  explicit Job(const Workload& workload) : workload(workload), search(workload.candidates) {}

  const Workload& workload;
  Search search;
  std::optional<TaskBench> bench;
  /// The log's choice, which has to be timed again before anything can be compared with it.
  std::optional<Config> earlier_choice;
  bool earlier_choice_has_failed = false;
  /// The best time, on the scale of the first that was taken; later ones are known by their ratios.
  std::optional<double> best_seconds;

  double trial_seconds = 1;  ///< What its last trial cost.
  std::optional<Search::Proposal> next;
};

class Tuner {
 public:
  Tuner(const Target& target, Device& device, const BenchSettings& settings, double budget_seconds,
        TuningLog& log, Console& console)
      : target_(target),
        device_(device),
        settings_(settings),
        log_(log),
        console_(console),
        conditions_(conditions_of(target, device, settings.threads)),
        progress_(console, budget_seconds, conditions_.timing) {}

  void run(const std::vector<Workload>& workloads) {
    for (const Workload& workload : workloads)
      if (workload.is_tunable()) resume(jobs_.emplace_back(workload));
    announce();
    try {
      while (Job* job = most_promising()) {
        run_trial(*job);
        throw_if_interrupted();
        if (progress_.seconds_left() <= 0) break;
      }
    } catch (const Interrupted&) {
      console_.say(fmt::format(
          "interrupted after {} trials, which are saved in {}; the same command resumes from there",
          progress_.trials(), log_.path().string()));
      throw;
    }
    conclude();
  }

 private:
  void announce() {
    const std::string processor =
        conditions_.device.empty() ? "the device" : quote(conditions_.device);
    const std::string threads = target_.gpu ? ""
                                            : fmt::format(" with {} thread{}", settings_.threads,
                                                          settings_.threads == 1 ? "" : "s");
    const std::string resuming =
        resumed_trials_ > 0 ? fmt::format(", resuming after {} trials", resumed_trials_) : "";
    console_.say(fmt::format("tuning {} task{} on {}{} for up to {:g} s{}", jobs_.size(),
                             jobs_.size() == 1 ? "" : "s", processor, threads,
                             progress_.budget_seconds(), resuming));
    if (conditions_.timing == Timing::Simulated)
      console_.note("the device is not real hardware, so its times are logged as simulated");
  }

  /// Takes over what the log knows from the same device and thread count.
  void resume(Job& job) {
    for (const Record* record : log_.records_for(target_, *job.workload.task)) {
      if (record->threads != conditions_.threads || record->timing != conditions_.timing ||
          record->device != conditions_.device)
        continue;
      job.search.observe(record->config, record->seconds);
      resumed_trials_ += record->is_choice ? 0 : 1;
      if (!record->is_choice) continue;
      job.earlier_choice = record->config;
      job.best_seconds = record->seconds;
    }
    job.next = job.search.propose(job.best_seconds);
    // A run that was killed between a trial and its choice may have left nothing else to try.
    if (!job.best_seconds) job.next = {job.workload.fallback().config, 1};
  }

  /// First every job that has no choice, the heaviest first; then by the time that a second of
  /// tuning may save.
  Job* most_promising() {
    const auto priority = [](const Job& job) {
      const auto tasks = static_cast<double>(job.workload.positions.size());
      if (!job.best_seconds) return std::pair(job.bench ? 1 : 2, job.workload.estimated_seconds());
      return std::pair(0, tasks * *job.best_seconds * job.next->hoped_gain / job.trial_seconds);
    };
    Job* best = nullptr;
    for (Job& job : jobs_)
      if (job.next && (best == nullptr || priority(job) > priority(*best))) best = &job;
    return best;
  }

  void run_trial(Job& job) {
    const Task& task = *job.workload.task;
    if (!job.bench)
      job.bench.emplace(task, device_, settings_, conditions_.timing == Timing::Simulated);
    const bool is_rematch = job.earlier_choice.has_value();
    const Config config =
        std::exchange(job.earlier_choice, std::nullopt).value_or(job.next->config);
    const double start = progress_.elapsed_seconds();
    try {
      const TaskBench::Result result = job.bench->challenge(config);
      failures_in_a_row_ = 0;
      if (is_rematch) {
        progress_.report_time(task, result.seconds, result.seconds);
      } else {
        record(job, config, result);
      }
    } catch (const DeviceFailure& failure) {
      note_failure(job, config, failure, is_rematch);
    }
    job.trial_seconds = progress_.elapsed_seconds() - start;
    job.next = job.search.propose(job.best_seconds);
  }

  void note_failure(Job& job, const Config& config, const DeviceFailure& failure, bool is_rematch) {
    progress_.report_failure(*job.workload.task, config, failure);
    if (++failures_in_a_row_ == kMostFailuresInARow)
      throw UserError(
          "tuning stopped after {} failed trials in a row; the results before them are in {}:{}",
          kMostFailuresInARow, log_.path().string(), progress_.failure_summary());
    if (failure.cause() == FailureCause::WrongOutput) {
      job.search.observe_wrong_output(config);
    } else {
      job.search.observe(config, std::nullopt);
    }
    if (!is_rematch) return;
    // The earlier choice may have met a passing fault. If not, the next config to work replaces it.
    if (std::exchange(job.earlier_choice_has_failed, true)) {
      job.search = Search(job.workload.candidates);
      job.search.observe(config, std::nullopt);
      job.best_seconds.reset();
    } else {
      job.earlier_choice = config;
    }
  }

  void record(Job& job, const Config& config, const TaskBench::Result& result) {
    const Task& task = *job.workload.task;
    const double scaled = job.best_seconds.value_or(result.seconds) * result.ratio;
    job.search.observe(config, scaled);
    Record trial = make_record(conditions_, target_, task, config, result.seconds);
    log_.append(trial);
    if (result.is_new_champion) {
      trial.is_choice = true;
      log_.append(trial);
      job.best_seconds = scaled;
    }
    progress_.report_time(task, result.seconds,
                          result.is_new_champion ? result.seconds : result.seconds / result.ratio);
  }

  void conclude() {
    const int failed = progress_.failed_trials();
    if (failed > 0 && failed == progress_.trials())
      throw UserError("every trial failed:{}", progress_.failure_summary());
    const bool is_exhausted =
        std::ranges::none_of(jobs_, [](const Job& job) { return job.next.has_value(); });
    console_.say(fmt::format("ran {} trial{} in {:.0f} s{}", progress_.trials(),
                             progress_.trials() == 1 ? "" : "s", progress_.elapsed_seconds(),
                             is_exhausted ? "; no promising config is left" : ""));
    if (failed > 0)
      console_.warn(fmt::format("{} of the trials failed:{}", failed, progress_.failure_summary()));
  }

  const Target& target_;
  Device& device_;
  const BenchSettings& settings_;
  TuningLog& log_;
  Console& console_;
  Record conditions_;
  Progress progress_;
  std::list<Job> jobs_;
  int resumed_trials_ = 0;
  int failures_in_a_row_ = 0;
};

}  // namespace

void tune(const std::vector<Workload>& workloads, const Target& target, Device& device,
          const BenchSettings& settings, double budget_seconds, TuningLog& log, Console& console) {
  Tuner(target, device, settings, budget_seconds, log, console).run(workloads);
}

}  // namespace onnxc

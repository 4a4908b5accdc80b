#include "tuner/scheduler.h"

#include <algorithm>

#include "support/quote.h"
#include "tuner/logged_choice.h"
#include "tuner/weight_budget.h"

namespace onnxc {

Scheduler::Scheduler(const std::vector<Workload>& workloads, const Target& target,
                     Record conditions, size_t devices, const TuningSettings& settings,
                     TuningLog& log, Console& console)
    : target_(target),
      conditions_(std::move(conditions)),
      log_(log),
      console_(console),
      jobs_(make_jobs(workloads, settings.tries_neighbours)),
      progress_(console, settings.budget_seconds, conditions_.timing),
      devices_(devices) {}

std::list<Job> Scheduler::make_jobs(const std::vector<Workload>& workloads, bool tries_neighbours) {
  std::list<Job> jobs;
  for (const Workload& workload : workloads) {
    if (!workload.is_tunable()) continue;
    throw_if_interrupted();
    const TaskHistory history(log_, target_, *workload.task);
    const auto [records, has_current_choice] = history.earlier_runs(conditions_);
    resumed_trials_ += std::ssize(records) - std::ranges::count_if(records, &Record::is_choice);

    std::optional<Config> inherited;
    if (!has_current_choice) {
      const std::optional<Record> choice =
          logged_choice(workload, history, target_, log_, conditions_.threads);
      if (choice && extra_weight_bytes(workload, choice->config, target_) <= weight_share(workload))
        inherited = choice->config;
    }
    Job& job = jobs.emplace_back(workload, records, std::move(inherited),
                                 tries_neighbours ? &target_ : nullptr);
    if (const auto nearest = nearest_choice(*workload.task, target_, log_, conditions_.threads))
      job.recommend(*nearest);
  }
  return jobs;
}

void Scheduler::announce() {
  std::string where = conditions_.device.empty() ? "the device" : quote(conditions_.device);
  if (devices_ > 1)
    where =
        fmt::format("{} devices{}", devices_, conditions_.device.empty() ? "" : " (" + where + ")");
  if (!target_.gpu) where += " with " + counted(conditions_.threads, "thread");
  const std::string resuming =
      resumed_trials_ > 0 ? ", resuming after " + counted(resumed_trials_, "trial") : "";
  console_.say(fmt::format("tuning {} on {} for up to {:g} s{}", counted(jobs_.size(), "task"),
                           where, progress_.budget_seconds(), resuming));
  if (conditions_.timing == Timing::Simulated)
    console_.note("the device is not real hardware, so its times are logged as simulated");
}

bool Scheduler::has_ended() const {
  return error_ || (progress_.trials() > 0 && progress_.seconds_left() <= 0);
}

bool Scheduler::is_over() {
  const std::scoped_lock lock(mutex_);
  return has_ended();
}

Job* Scheduler::most_promising() {
  const auto best = std::ranges::max_element(jobs_, {}, &Job::priority);
  return best != jobs_.end() && best->priority() ? &*best : nullptr;
}

/// An OpenCL driver takes long to start its compiler, so several configs share one program. A batch
/// stays small because the search learns nothing until it ends, and other jobs need their turn.
size_t Scheduler::batch_size(const Job& job) const {
  if (!target_.backend_traits().driver_compiles_source) return 1;
  const double fair_seconds =
      progress_.seconds_left() * static_cast<double>(devices_) / static_cast<double>(jobs_.size());
  return static_cast<size_t>(std::clamp(fair_seconds / job.trial_seconds(), 2.0, 8.0));
}

std::optional<Scheduler::Assignment> Scheduler::take() {
  std::unique_lock lock(mutex_);
  // A worker without work waits for the others, whose results may make more configs worth trying.
  changed_.wait(
      lock, [&] { return has_ended() || open_assignments_ == 0 || most_promising() != nullptr; });
  return assign();
}

std::optional<Scheduler::Assignment> Scheduler::take_if_ready() {
  const std::scoped_lock lock(mutex_);
  return assign();
}

void Scheduler::begin(Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  assignment.start_seconds = progress_.elapsed_seconds();
}

std::optional<Scheduler::Assignment> Scheduler::assign() {
  Job* job = has_ended() ? nullptr : most_promising();
  if (job == nullptr) return std::nullopt;
  ++open_assignments_;
  return Assignment{job, job->take(batch_size(*job))};
}

void Scheduler::give_back(const Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  assignment.job->give_back(assignment.configs);
  if (assignment.start_seconds)
    assignment.job->set_trial_seconds((progress_.elapsed_seconds() - *assignment.start_seconds) /
                                      std::max(assignment.trials, 1));
  --open_assignments_;
  changed_.notify_all();
}

std::optional<BuiltCandidate> Scheduler::incumbent_of(const Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  return assignment.job->incumbent();
}

bool Scheduler::report_result(Assignment& assignment, const BuiltCandidate& candidate,
                              const TaskBench::Result& result,
                              const std::optional<BuiltCandidate>& baseline) {
  const std::scoped_lock lock(mutex_);
  Job& job = *assignment.job;
  if (result.has_won && baseline && baseline->config != job.incumbent()->config) return false;

  const Task& task = *job.workload().task;
  const bool is_news = !job.is_resumed_choice(candidate.config);
  const std::optional<double> ratio = job.note_result(candidate, result, baseline);
  if (is_news) {
    Record timed = conditions_;
    timed.seconds = result.seconds;
    timed.ratio = ratio;
    std::vector records{make_record(timed, RecordKind::Trial, target_, task, candidate.config)};
    if (result.has_won)
      records.push_back(make_record(timed, RecordKind::Choice, target_, task, candidate.config));
    log_.append(records);
    // Tasks whose results have one shape mostly differ only in their epilogues or in K.
    for (Job& other : jobs_)
      if (result.has_won && baseline &&
          other.workload().task->result().type.shape == task.result().type.shape)
        other.recommend(candidate.config);
  }
  ++assignment.trials;
  progress_.report_time(task, result.seconds,
                        result.has_won ? result.seconds : result.seconds / *result.ratio);
  return true;
}

void Scheduler::report_failure(Assignment& assignment, const Config& config,
                               const DeviceFailure& failure) {
  const std::scoped_lock lock(mutex_);
  const Task& task = *assignment.job->workload().task;
  ++assignment.trials;
  progress_.report_failure(task, config, failure);
  if (!assignment.job->note_failure(config, failure.cause())) return;
  constexpr size_t kLongestMessage = 400;  // A driver's build log can be long.
  Record record = make_record(conditions_, RecordKind::Failure, target_, task, config);
  record.cause = failure.cause();
  record.message = std::string_view(failure.what()).substr(0, kLongestMessage);
  log_.append({record});
}

void Scheduler::drop_device(const DeviceAddress& device, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (--devices_ > 0) {
    console_.warn(fmt::format("going on without {}: {}", quote(device.name), reason));
  } else if (!error_) {
    error_ = std::make_exception_ptr(
        UserError("tuning stopped: {}{}\n  The results so far are in {}, and the same command "
                  "resumes from there.",
                  reason, progress_.failure_summary(), log_.path().string()));
  }
}

void Scheduler::abort(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = std::move(error);
  changed_.notify_all();
}

/// A task's first trial only times the config that it had already, so a short run can fill the log
/// without improving anything.
void Scheduler::note_if_hardly_tuned() {
  constexpr size_t kFewestThatMatter = 3;
  size_t alternatives = 0;
  for (const Job& job : jobs_) alternatives += job.timed_alternatives();
  if (alternatives >= std::max(jobs_.size(), kFewestThatMatter)) return;
  console_.note(fmt::format(
      "the time allowed hardly any alternatives to the untuned configs: {} for {}; repeat the "
      "command to go on, or raise --tune-time",
      alternatives, counted(jobs_.size(), "task")));
}

void Scheduler::conclude() {
  if (const int signal = interrupting_signal(); signal != 0) {
    console_.say(fmt::format(
        "interrupted after {}, which are saved in {}; the same command resumes from there",
        counted(progress_.trials(), "trial"), log_.path().string()));
    forget_interruption();
    throw Interrupted(signal);
  }
  if (error_) std::rethrow_exception(error_);

  const int failed = progress_.failed_trials();
  if (failed > 0 && failed == progress_.trials() && !std::ranges::all_of(jobs_, &Job::has_choice))
    throw UserError("every trial failed:{}", progress_.failure_summary());
  const bool is_exhausted = std::ranges::none_of(jobs_, &Job::has_configs_left);
  console_.say(fmt::format("ran {} in {:.0f} s{}", counted(progress_.trials(), "trial"),
                           progress_.elapsed_seconds(),
                           is_exhausted ? "; no promising config is left" : ""));
  if (!is_exhausted) note_if_hardly_tuned();
  if (failed > 0)
    console_.warn(fmt::format("{} of the trials failed:{}", failed, progress_.failure_summary()));
}

}  // namespace onnxc

#pragma once

#include <condition_variable>
#include <exception>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "tuner/job.h"
#include "tuner/progress.h"
#include "tuner/tuner.h"

namespace onnxc {

/// Holds what the device workers of a tuning run share: the jobs, the clock, the log and the
/// console. It hands out configs and logs their results. Any worker's thread may call it at any
/// time.
class Scheduler {
 public:
  /// `conditions` gives the device, thread count and timing that all records of the run will have.
  Scheduler(const std::vector<Workload>& workloads, const Target& target, Record conditions,
            size_t devices, const TuningSettings& settings, TuningLog& log, Console& console);

  struct Assignment {
    Job* job = nullptr;
    std::vector<Config> configs;
    std::optional<double> start_seconds = std::nullopt;
    int trials = 0;  ///< This counts the results and failures that have been reported.
  };
  /// Waits until there are configs to try. Returns nothing if the run is over.
  std::optional<Assignment> take();
  /// Does the same, but returns nothing rather than wait.
  std::optional<Assignment> take_if_ready();
  /// Starts the assignment's clock, when the worker has ended its last one.
  void begin(Assignment& assignment);
  /// A worker must call this after each `take`, whether or not it tried the configs.
  void give_back(const Assignment& assignment);
  bool is_over();

  std::optional<BuiltCandidate> incumbent_of(const Assignment& assignment);
  /// Logs the result of timing `candidate` against `baseline`. If the candidate won but another
  /// device has found a new incumbent meanwhile, this logs nothing and returns false, and the
  /// candidate must be timed against that one too.
  bool report_result(Assignment& assignment, const BuiltCandidate& candidate,
                     const TaskBench::Result& result,
                     const std::optional<BuiltCandidate>& baseline);
  void report_failure(Assignment& assignment, const Config& config, const DeviceFailure& failure);

  /// Goes on without a device. If it was the last one, the run ends with `reason` as its error.
  void drop_device(const DeviceAddress& device, const std::string& reason);
  /// Ends the run after the trials under way.
  void abort(std::exception_ptr error);

  /// Tells the user what is about to be tuned, and where.
  void announce();
  /// Tells the user how the run went, or throws why it was cut short. All workers must have ended.
  void conclude();

 private:
  std::list<Job> make_jobs(const std::vector<Workload>& workloads, bool tries_neighbours);
  bool has_ended() const;
  void note_if_hardly_tuned();
  Job* most_promising();
  std::optional<Assignment> assign();
  size_t batch_size(const Job& job) const;

  const Target& target_;
  Record conditions_;
  TuningLog& log_;
  Console& console_;
  int resumed_trials_ = 0;
  std::list<Job> jobs_;
  /// The clock starts after the jobs are made, so that checking a long log costs no tuning time.
  Progress progress_;
  size_t devices_;
  int open_assignments_ = 0;
  std::exception_ptr error_;

  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace onnxc

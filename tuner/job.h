#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "tuner/record.h"
#include "tuner/search.h"
#include "tuner/task_bench.h"
#include "tuner/workload.h"

namespace onnxc {

/// A job tunes one workload. It knows which configs to try next, and which is the best so far.
///
/// The best config that has run in this process is the incumbent, and every other config is timed
/// against it. Until there is an incumbent, the job hands out one config at a time.
///
/// Only the first time is absolute. Later times are derived from their ratios to the incumbent's,
/// so that a drift in the machine's speed makes no config look better than it is.
class Job {
 public:
  /// `records` are the current records of earlier runs under the same conditions, oldest first.
  ///
  /// `inherited` is a config that builds now take from the log, but whose kernel was not timed in
  /// those runs. The job starts with it, so that even a short run keeps what earlier tuning gained.
  ///
  /// With an `explored` target, the job also tries the `neighbours_of` each best config on it.
  Job(const Workload& workload, std::span<const Record* const> records,
      std::optional<Config> inherited = std::nullopt, const Target* explored = nullptr);

  const Workload& workload() const { return workload_; }
  const std::optional<BuiltCandidate>& incumbent() const { return incumbent_; }
  bool has_choice() const { return best_seconds_.has_value(); }
  bool has_configs_left() const { return next_.has_value(); }
  /// Counts the configs besides the first that have been timed, in this run or an earlier one.
  size_t timed_alternatives() const { return seconds_.empty() ? 0 : seconds_.size() - 1; }

  /// The first call runs the reference evaluator, which takes a while. It needs no lock, because
  /// only the worker that holds the job's first config can make it.
  const TestProblem& test_problem();

  /// The job with the greatest priority goes next. Jobs without a choice come first, the heaviest
  /// leading. The others are ordered by the time that a second of tuning may save the model.
  using Priority = std::pair<int, double>;
  /// Returns nothing if the job has no config to hand out now.
  std::optional<Priority> priority() const;

  /// Hands out between one and `most` configs, the most promising first. No other worker gets them
  /// until they are given back.
  std::vector<Config> take(size_t most);
  /// Releases configs that were taken. Those that were not tried may be handed out again.
  void give_back(std::span<const Config> configs);

  /// Moves the candidate that is most like `config` forward, since that won for a similar task.
  void recommend(const Config& config);

  /// Returns the duration of the job's latest trials, including the time to build them.
  double trial_seconds() const { return trial_seconds_; }
  void set_trial_seconds(double seconds) { trial_seconds_ = seconds; }

  /// Whether `config` is the choice of an earlier run. It is run once more to become the incumbent,
  /// and that is not logged again.
  bool is_resumed_choice(const Config& config) const { return resumed_choice_ == config; }
  /// Takes the result of timing `candidate` against `baseline`. If the candidate won, the baseline
  /// must still be the incumbent. Returns the candidate's time divided by the best time before it.
  std::optional<double> note_result(const BuiltCandidate& candidate,
                                    const TaskBench::Result& result,
                                    const std::optional<BuiltCandidate>& baseline);
  /// Returns whether the failure belongs in the log.
  bool note_failure(const Config& config, FailureCause cause);

 private:
  void resume(std::span<const Record* const> records);
  void start_from_inherited(std::span<const Record* const> records);
  void note_time(const Config& config, double seconds, bool is_best);
  void propose_next();
  void rule_out(const Config& config, FailureCause cause);

  const Workload& workload_;
  std::optional<TestProblem> test_problem_;
  const Target* explored_;
  /// This maps each neighbour to the config that it came from, until their kernels are compared.
  std::map<Config, Config> unchecked_neighbours_;
  Search search_;
  std::optional<Search::Proposal> next_;
  std::set<Config> in_flight_;
  std::map<Config, double> seconds_;
  /// This counts how often a device was lost while it tried each config.
  std::map<Config, int> device_losses_;

  std::optional<BuiltCandidate> incumbent_;
  std::optional<double> best_seconds_;
  // At most one of these two is set, and only until the job has an incumbent.
  std::optional<Config> resumed_choice_;
  std::optional<Config> inherited_choice_;
  bool has_resumed_choice_failed_ = false;
  bool has_failed_ = false;
  double trial_seconds_ = 1;
};

}  // namespace onnxc

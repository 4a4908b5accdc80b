#pragma once

#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tuner/tuning_log.h"

namespace onnxc {

/// A history is what a log knows about one task on one target.
///
/// Any record of the task's problem can supply a config. But a record's time or failure counts only
/// if the record is current, which means that its config still gives this task the same kernel.
/// Finding that out takes a lowering, so it is done only on demand and once for each config.
///
/// A history points into the log, the target and the task, and lasts until the log changes.
class TaskHistory {
 public:
  TaskHistory(const TuningLog& log, const Target& target, const Task& task);
  TaskHistory(const TaskHistory&) = delete;
  TaskHistory& operator=(const TaskHistory&) = delete;

  const TaskSignature& signature() const { return signature_; }
  /// Returns the records of the task's problem whose configs are valid for the task, oldest first.
  const std::vector<const Record*>& records() const { return records_; }

  bool is_current(const Record& record) const;
  /// Whether the kernel that `config` gives has failed a trial.
  bool is_banned(const Config& config) const;

  /// Returns the choice that a build takes, or null. In order of importance, it prefers the most
  /// trusted timing, a choice for `threads`, one that was made for this very task, one for the same
  /// class of epilogue, and the latest.
  const Record* choice(std::optional<int> threads) const { return choose(records_, threads); }

  /// A tuning run takes this over from the earlier runs under the same conditions.
  struct EarlierRuns {
    std::vector<const Record*> current_records;  ///< The oldest comes first.
    /// Whether the best config of those runs still gives the kernel that they timed.
    bool has_current_choice = false;
  };
  EarlierRuns earlier_runs(const Record& conditions) const;

 private:
  bool failure_applies(const Record& failure) const;
  const Record* choose(std::span<const Record* const> records, std::optional<int> threads) const;

  const Target& target_;
  const Task& task_;
  TaskSignature signature_;
  std::vector<const Record*> records_;
  /// This owns the records that had to be copied to finish their migration from format 1.
  std::list<Record> migrated_;
  mutable std::map<Config, std::string> kernel_hashes_;
};

}  // namespace onnxc

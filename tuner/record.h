#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/common/config.h"
#include "devices/failure.h"
#include "ir/target.h"
#include "ir/task.h"
#include "tuner/problem.h"

namespace onnxc {

/// Says where a time came from. The enumerators go from the least trusted to the most.
enum class Timing { Estimated, Simulated, Measured };

/// The log's spellings are indexed by enumerator.
inline constexpr std::array<std::string_view, 3> kTimingNames{"estimated", "simulated", "measured"};

inline std::string_view to_string(Timing timing) {
  return kTimingNames.at(static_cast<size_t>(timing));
}

enum class RecordKind {
  Trial,    ///< The record tells how fast a config was.
  Choice,   ///< The record tells builds to use a config.
  Failure,  ///< The record tells why a config could not be timed.
};

/// A signature identifies the task that was tuned. All records of one task repeat it.
struct TaskSignature {
  std::string key_hash;  ///< This is the `hash_of_key` of the task.
  Epilogue epilogue = Epilogue::None;
  Problem problem;
};

TaskSignature signature_of(const Task& task);

/// A record is one line of a tuning log. docs/tuning.md describes its text.
struct Record {
  RecordKind kind = RecordKind::Trial;
  std::string target;
  std::string device;  ///< The processor reports this name itself. An estimate has none.
  int threads = 1;
  std::string task;  ///< The task's name is only shown to people.
  TaskSignature signature;
  /// This identifies the kernel that was timed or failed. It is empty if that is unknown, as it is
  /// in a record of format 1.
  std::string kernel_hash;
  Config config;
  /// These are the `template_versions` of the config at the time when it was logged.
  std::vector<int> template_versions;
  double seconds = 0;
  Timing timing = Timing::Estimated;
  FixedShape shape;  ///< This is the shape of the task's result.
  /// The ratio is the config's time over the best config's so far, if they were timed in turns.
  std::optional<double> ratio;
  /// A choice holds the text of a target file if the target's name is not enough to describe it.
  std::string target_json;

  // Only a failure has these two members.
  FailureCause cause = FailureCause::Crash;
  std::string message;

  bool is_choice() const { return kind == RecordKind::Choice; }
  /// Whether both records were timed in the same way, so that their times can be compared.
  bool has_conditions_of(const Record& other) const {
    return threads == other.threads && timing == other.timing && device == other.device;
  }
  /// Whether the record is a failure for which the kernel is to blame, and not the device.
  bool bans_kernel() const {
    return kind == RecordKind::Failure && cause != FailureCause::DeviceLost;
  }
};

/// Returns the version of a valid config's template, followed by those of its stages' templates.
std::vector<int> template_versions(const Config& config, const Target& target);

/// Returns `conditions` with the fields filled in that identify a config of a task. It lowers the
/// task, to hash the kernel.
Record make_record(Record conditions, RecordKind kind, const Target& target, const Task& task,
                   const Config& config);

/// Returns the latest choice for each combination of task, timing and thread count, newest first.
/// `records` are for one target, oldest first.
///
/// A choice is passed over if its config has since failed on the same processor or on a more
/// trusted one, provided that `still_applies` is true of that failure.
std::vector<const Record*> latest_choices(std::span<const Record* const> records,
                                          const std::function<bool(const Record&)>& still_applies);

/// Picks from the records of one task, oldest first, for a report that has no task to lower. It
/// prefers the most trusted timing, then a choice for `threads`, then the latest. Returns null if
/// there is no choice that has not failed since.
const Record* best_choice(std::span<const Record* const> records, std::optional<int> threads);

}  // namespace onnxc

#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backends/common/config.h"
#include "devices/failure.h"
#include "ir/target.h"
#include "ir/task.h"

namespace onnxc {

/// Where a time came from, the least trusted first.
enum class Timing { Estimated, Simulated, Measured };

std::string_view to_string(Timing timing);

enum class RecordKind {
  Trial,    ///< Tells how fast a config was.
  Choice,   ///< Tells builds to use it.
  Failure,  ///< Tells why it has no time.
};

/// One line of a tuning log. docs/tuning.md describes the text.
struct Record {
  RecordKind kind = RecordKind::Trial;
  std::string target;
  std::string device;  ///< The processor's own name; empty if there was none.
  int threads = 1;
  std::string task;  ///< Its name, for people.
  std::string key;
  Config config;
  int template_version = 0;
  double seconds = 0;
  Timing timing = Timing::Estimated;
  Shape shape;  ///< Of the task's result, for people.
  /// Its time over that of the best config so far, when the two were timed in turns.
  std::optional<double> ratio;
  /// Only in a choice, and only if the target's name is not enough to describe it: a target
  /// file's text.
  std::string target_json;

  // Only in a failure.
  FailureCause cause = FailureCause::Crash;
  std::string message;

  bool is_choice() const { return kind == RecordKind::Choice; }
  /// Whether their times can be compared.
  bool has_conditions_of(const Record& other) const {
    return threads == other.threads && timing == other.timing && device == other.device;
  }
  /// Whether it shows that the config does not work there.
  bool condemns_config() const {
    return kind == RecordKind::Failure && cause != FailureCause::DeviceLost;
  }
};

/// `conditions` with the fields that name a config of a task filled in.
Record make_record(Record conditions, RecordKind kind, const Target& target, const Task& task,
                   const Config& config);

/// With its line break.
std::string to_line(const Record& record);

struct UnreadableLine {
  std::string_view reason;
  /// It may be a good record to the onnxc that wrote it.
  bool is_newer = false;
};
std::variant<Record, UnreadableLine> parse_record(const std::string& line);

/// Among the records of one task on one target, oldest first, the choice that a build takes: the
/// most trusted timing, then one for `threads`, then the latest. A choice that has since failed on
/// the same processor, or on a more trusted one, does not count. Null if there is none.
const Record* best_choice(std::span<const Record* const> records, std::optional<int> threads);

}  // namespace onnxc

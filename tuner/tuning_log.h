#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/config.h"
#include "ir/target.h"
#include "ir/task.h"
#include "tuner/console.h"

namespace onnxc {

/// Where a time came from, the least trusted first.
enum class Timing { Estimated, Simulated, Measured };

std::string_view to_string(Timing timing);

/// One line of a log. docs/tuning.md describes the text.
struct Record {
  /// A trial tells how fast one config was. A choice tells builds to use it.
  bool is_choice = false;
  std::string target;
  std::string device;  ///< The processor's own name; empty if there was none.
  int threads = 1;
  std::string task;  ///< Its name, for people.
  std::string key;
  Config config;
  int template_version = 0;
  double seconds = 0;
  Timing timing = Timing::Estimated;
};

/// `conditions` with the fields that describe one result filled in.
Record make_record(Record conditions, const Target& target, const Task& task, const Config& config,
                   double seconds);

/// A file of JSON lines that only ever grows.
class TuningLog {
 public:
  /// A file that does not exist is an empty log. Lines that cannot be read are skipped with one
  /// warning. Throws UserError if the file is unreadable or is something else than a log.
  TuningLog(std::filesystem::path path, Console& console);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<Record>& records() const { return records_; }

  /// Creates the file and its folder. Throws UserError if records could not be added.
  void check_writable() const;
  /// Writes the record at once and in one piece, so that a killed process loses none.
  void append(Record record);

  /// The records for `task` on `target` that today's templates can build, oldest first. The
  /// pointers last until the next `append`.
  std::vector<const Record*> records_for(const Target& target, const Task& task) const;

  /// The choice that a build takes: the most trusted timing, then one for `threads`, then the
  /// latest.
  std::optional<Record> choice_for(const Target& target, const Task& task,
                                   std::optional<int> threads) const;

  /// Why the log has no choice for a task, if there is more to say than that it was never tuned.
  std::optional<std::string> explain_absence(const Target& target, const Task& task) const;

 private:
  void add(Record record);

  std::filesystem::path path_;
  std::vector<Record> records_;
  std::multimap<std::string, size_t> by_key_;
};

}  // namespace onnxc

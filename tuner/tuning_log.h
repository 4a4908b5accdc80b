#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "support/console.h"
#include "tuner/record.h"

namespace onnxc {

/// The records of a file that only ever grows.
class TuningLog {
 public:
  /// A file that does not exist is an empty log. Lines that cannot be read are skipped with a
  /// warning. Throws UserError if the file is unreadable or is something else than a log.
  TuningLog(std::filesystem::path path, Console& console);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<Record>& records() const { return records_; }

  /// Creates the file and its folder. Throws UserError if records could not be added.
  void check_writable() const;
  /// Writes the records at once and in one piece, so that a killed process loses none.
  void append(const std::vector<Record>& records);
  /// Takes in what other processes have added.
  void reload();

  /// The records for `task` on `target` that today's templates can build, oldest first. The
  /// pointers last until the log changes.
  std::vector<const Record*> records_for(const Target& target, const Task& task) const;

  /// The `best_choice` among those.
  std::optional<Record> choice_for(const Target& target, const Task& task,
                                   std::optional<int> threads) const;

  /// Among those, the configs that a trial has shown not to work.
  std::set<Config> failed_configs(const Target& target, const Task& task) const;

  /// Why the log has no choice for a task, if there is more to say than that it was never tuned.
  std::optional<std::string> explain_absence(const Target& target, const Task& task) const;

 private:
  void add(Record record);
  /// Of the records about a task, on any target.
  std::set<size_t> positions_for(const Task& task) const;

  std::filesystem::path path_;
  std::vector<Record> records_;
  std::multimap<std::string, size_t> by_key_;
};

/// The folder of the logs that are used without --log.
inline constexpr const char* kDefaultLogFolder = "onnxc-tuning";

inline std::filesystem::path default_log_path(const std::string& kind) {
  return std::filesystem::path(kDefaultLogFolder) / (kind + ".jsonl");
}

}  // namespace onnxc

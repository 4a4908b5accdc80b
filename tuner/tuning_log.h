#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "support/console.h"
#include "tuner/record.h"

namespace onnxc {

/// A TuningLog holds the records of a file, indexed by problem. The file only ever grows.
///
/// Pointers to records stay valid until the log is appended to or reloaded.
class TuningLog {
 public:
  /// A file that does not exist is an empty log. Lines that cannot be read are skipped with a
  /// warning. Throws UserError if the file is unreadable, is not a log, or is a newer onnxc's.
  TuningLog(std::filesystem::path path, Console& console);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<Record>& records() const { return records_; }

  /// Creates the file and its folder. Throws UserError if records could not be added.
  void check_writable() const;
  /// Writes the records at once and in one piece, so that a killed process loses none.
  void append(const std::vector<Record>& records);
  /// Reads the file again, to see what other processes have added.
  void reload();

  /// Returns the records of a problem on all targets, oldest first.
  std::vector<const Record*> records_of(const Problem& problem) const;
  /// Returns the problems that have records.
  std::vector<const Problem*> problems() const;
  /// Returns the records of the fused problems that have `stage` among their stages, oldest first.
  std::vector<const Record*> records_with_stage(const Problem& stage) const;

 private:
  /// An index lists the positions in `records_` for each problem.
  using Index = std::map<Problem, std::vector<size_t>>;

  void add(Record record);
  std::vector<const Record*> look_up(const Index& index, const Problem& problem) const;

  std::filesystem::path path_;
  std::vector<Record> records_;
  Index by_problem_;
  Index by_stage_;
};

/// Commands look for their logs in this folder unless --log names another file.
inline constexpr const char* kDefaultLogFolder = "onnxc-tuning";

inline std::filesystem::path default_log_path(const std::string& kind) {
  return std::filesystem::path(kDefaultLogFolder) / (kind + ".jsonl");
}

}  // namespace onnxc

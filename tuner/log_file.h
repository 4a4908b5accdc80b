#pragma once

// A tuning log as lines of text, which several processes may read and add to at once. All functions
// throw UserError.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "support/console.h"
#include "tuner/record.h"

namespace onnxc {

struct LogLine {
  std::string text;  ///< Without what editors put around it, or its line break.
  /// Nothing if a newer onnxc wrote it.
  std::optional<Record> record;
};

/// Warns once of the damaged lines, which it skips, and once of the newer ones. Throws if the file
/// is something else than a log.
std::vector<LogLine> read_log_file(const std::filesystem::path& path, Console& console);

/// Adds whole lines, creating the file and its folder. If they do not all fit, it adds none.
void append_to_log_file(const std::filesystem::path& path, std::string lines);

}  // namespace onnxc

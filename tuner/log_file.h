#pragma once

// These functions treat a tuning log as lines of text. Several processes may read it and append to
// it at once. Both functions throw UserError.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "support/console.h"
#include "tuner/record.h"

namespace onnxc {

struct LogLine {
  /// The text has no line break, byte order mark or surrounding blanks.
  std::string text;
  /// There is no record if a newer onnxc wrote the line.
  std::optional<Record> record;
};

/// Says what to do with a log that has only records of a newer onnxc. A command that merely lists
/// or copies lines keeps them, while a build would silently be untuned, and so refuses the log.
enum class NewerLog { Keep, Refuse };

/// Skips damaged lines. It warns once about those, and once about the lines of a newer onnxc.
/// Throws if the file is not a log.
std::vector<LogLine> read_log_file(const std::filesystem::path& path, Console& console,
                                   NewerLog newer_log);

/// Appends whole lines, creating the file and its folder. If they do not all fit, it appends none.
void append_to_log_file(const std::filesystem::path& path, std::string lines);

}  // namespace onnxc

#pragma once

// This header converts records to and from the text of a log, which docs/tuning.md describes.

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>

#include "tuner/record.h"

namespace onnxc {

/// Returns an object with the fields `key_hash`, `epilogue` and `problem`.
nlohmann::ordered_json signature_fields(const TaskSignature& signature);

/// Returns an object with the fields `template`, `template_version` and `config`, and with `stages`
/// if the config has any. `versions` are in the order of `template_versions`.
nlohmann::ordered_json config_fields(const Config& config, std::span<const int> versions);

/// Spells a record in today's format, including the line break.
std::string to_line(const Record& record);

struct UnreadableLine {
  std::string_view reason;
  /// Whether a newer onnxc wrote the line, which is then probably a good record.
  bool is_newer = false;
};

/// Reads records of every format up to today's.
///
/// Most of a line is the task's signature, which onnxc writes last and repeats for every trial. The
/// parser remembers the signatures that it has seen, so that a long log costs a build little time.
class RecordParser {
 public:
  std::variant<Record, UnreadableLine> parse(const std::string& line);

 private:
  const std::optional<TaskSignature>& signature_in(const std::string& end_of_line);

  std::unordered_map<std::string, std::optional<TaskSignature>> signatures_;
};

}  // namespace onnxc

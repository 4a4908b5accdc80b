#pragma once

// Readers for the values of flags. Each throws UserError.

#include <map>
#include <string>
#include <vector>

#include "ir/type.h"

namespace onnxc {

/// Seconds from "90", "90s", "1.5m", "2h" or "500ms".
double parse_duration(std::string_view flag, const std::string& text);

/// From `--dim NAME=N` flags.
std::map<std::string, int64_t> parse_dimensions(const std::vector<std::string>& flags);

/// From `--shape INPUT=1x3x224x224` flags.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& flags);

/// The words as one line that a POSIX shell splits into the same words.
std::string to_shell_line(const std::vector<std::string>& words);

}  // namespace onnxc

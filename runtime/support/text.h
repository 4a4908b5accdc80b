#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::runtime {

std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// Returns the pieces between separators, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);

/// Returns a text such as "1, 3, 224".
std::string join_numbers(const std::vector<int64_t>& numbers);

/// Puts `text` in double quotes, and escapes quotes, backslashes and control characters, since
/// names come from users' files.
std::string quote(std::string_view text);

/// Makes text safe on a terminal, whoever wrote it. Each byte of a control character, of a mark
/// that reverses the direction of writing, or of what is not UTF-8 becomes "\xNN". Line breaks and
/// tabs stay.
std::string without_controls(std::string_view text);

}  // namespace onnxc::runtime

#pragma once

#include <string>
#include <vector>

namespace onnxc {

/// The text as one word of a POSIX shell, whatever it holds.
std::string to_shell_word(const std::string& text);

/// The words as one line that a POSIX shell splits into the same words.
std::string to_shell_line(const std::vector<std::string>& words);

}  // namespace onnxc

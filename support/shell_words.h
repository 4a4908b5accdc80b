#pragma once

#include <string>
#include <vector>

namespace onnxc {

/// Quotes `text` so that a POSIX shell reads it as one word, whatever it holds.
std::string to_shell_word(const std::string& text);

/// Joins `words` into a line that a POSIX shell splits into the same words.
std::string to_shell_line(const std::vector<std::string>& words);

/// Quotes `text` for a command that a message asks the user to paste. Control characters cannot be
/// shown, so they are spelled as bash's `$'\x1b'`.
std::string to_pasteable_word(const std::string& text);

}  // namespace onnxc

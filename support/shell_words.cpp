#include "support/shell_words.h"

#include <fmt/format.h>

#include <cctype>
#include <string_view>

namespace onnxc {

std::string to_shell_word(const std::string& text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string::npos) return text;
  std::string word = "'";
  for (const char character : text)
    word += character == '\'' ? std::string(R"('\'')") : std::string(1, character);
  return word + "'";
}

std::string to_shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + to_shell_word(word);
  return line;
}

std::string to_pasteable_word(const std::string& text) {
  std::string word;
  // A word that has a control character is always in single quotes.
  for (const unsigned char character : to_shell_word(text))
    word += std::iscntrl(character) != 0 ? fmt::format(R"('$'\x{:02x}'')", character)
                                         : std::string(1, static_cast<char>(character));
  return word;
}

}  // namespace onnxc

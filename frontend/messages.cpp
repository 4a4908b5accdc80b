#include "frontend/messages.h"

#include <algorithm>
#include <cctype>

namespace onnxc {

std::string quote_list(const std::vector<std::string>& names, size_t limit) {
  if (names.empty()) return "none";
  std::string list = quote(names[0]);
  for (size_t i = 1; i < std::min(limit, names.size()); ++i) list += ", " + quote(names[i]);
  if (names.size() > limit) list += fmt::format(" and {} more", names.size() - limit);
  return list;
}

std::string quote_likeliest(std::vector<std::string> names, std::string_view wanted) {
  std::ranges::sort(names, {}, [&](std::string_view name) {
    const auto common = std::ranges::mismatch(name, wanted).in1 - name.begin();
    return std::pair(-common, name);
  });
  return quote_list(names);
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char character) {
    return std::isalnum(character) != 0 ||
           std::string_view("_-./:=,+").find(character) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const unsigned char character : text) {
    if (character == '\'') {
      word += R"('\'')";
    } else if (std::iscntrl(character) != 0) {
      word += fmt::format(R"('$'\x{:02x}'')", character);
    } else {
      word += static_cast<char>(character);
    }
  }
  return word + "'";
}

}  // namespace onnxc

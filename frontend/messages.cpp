#include "frontend/messages.h"

#include <algorithm>
#include <cctype>

namespace onnxc {

std::string plain_name(std::string_view name) {
  std::string plain(name);
  for (char& letter : plain)
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.') letter = '_';
  return plain;
}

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

}  // namespace onnxc

#include "runtime/support/system_file.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/support/error.h"
#include "runtime/support/files.h"

namespace onnxc::runtime {
namespace {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace

std::string read_system_file(const std::string& path) {
  try {
    return std::string(trim(ByteView(read_whole_file(path)).text()));
  } catch (const Error&) {
    return {};
  }
}

uint64_t leading_number(std::string_view text) {
  return std::strtoull(std::string(text).c_str(), nullptr, 0);
}

std::string value_of_key(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const size_t colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == key) {
      return std::string(trim(line.substr(colon + 1)));
    }
  }
  return {};
}

}  // namespace onnxc::runtime

#include "ir/quote.h"

#include <fmt/format.h>

namespace onnxc {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (character == '"' || character == '\\') quoted += '\\';
    quoted +=
        code < 0x20 || code == 0x7F ? fmt::format("\\x{:02x}", code) : std::string(1, character);
  }
  return quoted + '"';
}

}  // namespace onnxc

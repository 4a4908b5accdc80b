#include "runtime/support/text.h"

#include <algorithm>

namespace onnxc::runtime {
namespace {

std::string escaped_byte(unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  return {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
}

bool is_control(uint32_t code) {
  return (code < ' ' && code != '\n' && code != '\t') || (0x7F <= code && code < 0xA0) ||
         (0x202A <= code && code <= 0x202E) || (0x2066 <= code && code <= 0x2069);
}

/// Returns the length in bytes of the UTF-8 character that `text` starts with, or 0 if it is
/// malformed or a control.
size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return is_control(lead) ? 0 : 1;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC0 || lead > 0xF4 || length > text.size()) return 0;
  uint32_t code = lead & 0x7FU >> length;
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr uint32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  return code < kLeastOfLength[length] || is_control(code) ? 0 : length;
}

}  // namespace

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i == 0 ? "" : separator).append(items[i]);
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(separator));
    if (!piece.empty()) pieces.emplace_back(piece);
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
  }
  return pieces;
}

std::string join_numbers(const std::vector<int64_t>& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return text;
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (code < ' ' || code == 0x7F) {
      quoted += escaped_byte(code);
    } else {
      if (character == '"' || character == '\\') quoted += '\\';
      quoted += character;
    }
  }
  return quoted + '"';
}

std::string without_controls(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = harmless_length(text);
    safe += length == 0 ? escaped_byte(text.front()) : std::string(text.substr(0, length));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

}  // namespace onnxc::runtime

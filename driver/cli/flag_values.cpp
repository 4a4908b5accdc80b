#include "driver/cli/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "ir/error.h"
#include "ir/printer.h"

namespace onnxc {
namespace {

std::optional<int64_t> parse_extent(std::string_view text) {
  int64_t extent = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), extent);
  if (error != std::errc() || rest != text.end() || extent < 0) return std::nullopt;
  return extent;
}

std::optional<Shape> parse_shape(std::string_view text) {
  Shape shape;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    const std::optional<int64_t> extent = parse_extent(text.substr(start, end - start));
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
    start = end + 1;
  }
  return shape;
}

/// Names from a model may hold '=', so the last one splits.
template <typename T>
std::map<std::string, T> parse_bindings(std::string_view flag, std::string_view example,
                                        const std::vector<std::string>& texts,
                                        std::optional<T> (*parse)(std::string_view)) {
  std::map<std::string, T> bindings;
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    const std::optional<T> value =
        equals == std::string::npos || equals == 0 ? std::nullopt : parse(text.substr(equals + 1));
    if (!value)
      throw UserError("cannot read {} {}; write it like {} {}", flag, quote(text), flag, example);
    const auto [binding, is_new] = bindings.emplace(text.substr(0, equals), *value);
    if (!is_new && binding->second != *value)
      throw UserError("{} gives {} two values; keep one", flag, quote(binding->first));
  }
  return bindings;
}

}  // namespace

double parse_duration(std::string_view flag, const std::string& text) {
  const std::map<std::string_view, double> units{{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                 {"m", 60}, {"min", 60},  {"h", 3600}};
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(rest);
  if (error != std::errc() || unit == units.end() || number <= 0 || !std::isfinite(number))
    throw UserError("cannot read {} {}; give a time above zero, such as 30s, 5m or 1h", flag,
                    quote(text));
  return number * unit->second;
}

std::map<std::string, int64_t> parse_dimensions(const std::vector<std::string>& flags) {
  return parse_bindings("--dim", "batch=1", flags, parse_extent);
}

std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& flags) {
  return parse_bindings("--shape", "input=1x3x224x224", flags, parse_shape);
}

std::string to_shell_line(const std::vector<std::string>& words) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) {
      line += word;
      continue;
    }
    line += '\'';
    for (const char character : word)
      line += character == '\'' ? std::string(R"('\'')") : std::string(1, character);
    line += '\'';
  }
  return line;
}

}  // namespace onnxc

#include "driver/cli/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <sstream>

#include "driver/wrong_call.h"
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
      throw WrongCall("cannot read {} {}; write it like {} {}", flag, quote(text), flag, example);
    const auto [binding, is_new] = bindings.emplace(text.substr(0, equals), *value);
    if (!is_new && binding->second != *value)
      throw WrongCall("{} gives {} two values; keep one", flag, quote(binding->first));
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
    throw WrongCall("cannot read {} {}; give a time above zero, such as 30s, 5m or 1h", flag,
                    quote(text));
  return number * unit->second;
}

std::map<std::string, int64_t> parse_dimensions(const std::vector<std::string>& flags) {
  return parse_bindings("--dim", "batch=1", flags, parse_extent);
}

std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& flags) {
  return parse_bindings("--shape", "input=1x3x224x224", flags, parse_shape);
}

Shard parse_shard(const std::string& text) {
  const size_t slash = std::min(text.find('/'), text.size());
  const int64_t index = parse_extent(text.substr(0, slash)).value_or(0);
  const int64_t count = parse_extent(text.substr(std::min(slash + 1, text.size()))).value_or(0);
  if (index < 1 || index > count || count > INT32_MAX)
    throw WrongCall("cannot read --shard {}; write it like 2/8, counting from 1", quote(text));
  return {static_cast<int>(index), static_cast<int>(count)};
}

std::vector<std::string> split_at_commas(const std::vector<std::string>& flags) {
  std::vector<std::string> names;
  for (const std::string& flag : flags) {
    std::istringstream list(flag);
    for (std::string name; std::getline(list, name, ',');)
      if (!name.empty()) names.push_back(name);
  }
  return names;
}

}  // namespace onnxc

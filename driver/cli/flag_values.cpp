#include "driver/cli/flag_values.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <sstream>
#include <utility>

#include "ir/printer.h"
#include "runtime/commands/benchmark.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

std::optional<int64_t> parse_extent(std::string_view text) {
  int64_t extent = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), extent);
  if (error != std::errc() || rest != text.end() || extent < 0) return std::nullopt;
  return extent;
}

/// Returns nothing unless the text is a finite number that is not negative.
std::optional<double> parse_float(std::string_view text) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || rest != text.end() || !std::isfinite(number) || number < 0)
    return std::nullopt;
  return number;
}

std::optional<FixedShape> parse_extents(std::string_view text, char separator) {
  FixedShape shape;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    const std::optional<int64_t> extent = parse_extent(text.substr(start, end - start));
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
    start = end + 1;
  }
  return shape;
}

std::optional<FixedShape> parse_shape(std::string_view text) { return parse_extents(text, 'x'); }

/// Reads NAME=VALUE flags. Names from a model may hold '=', so the last '=' separates the two.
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
  try {
    return runtime::parse_duration(std::string(flag), text);
  } catch (const runtime::Error& error) {
    throw WrongCall("{}", error.what());
  }
}

Dimensions parse_dimensions(const std::vector<std::string>& flags) {
  return parse_bindings("--dim", "batch=1", flags, parse_extent);
}

std::map<std::string, FixedShape> parse_shapes(const std::vector<std::string>& flags) {
  return parse_bindings("--shape", "input=1x3x224x224", flags, parse_shape);
}

int parse_count(std::string_view flag, const std::string& text, int lowest, int highest) {
  const std::optional<int64_t> number = parse_extent(text);
  if (!number || *number < lowest || *number > highest)
    throw WrongCall("{} takes a whole number from {} to {}, not {}", flag, lowest, highest,
                    quote(text));
  return static_cast<int>(*number);
}

double parse_tolerance(const std::string& text) {
  if (const std::optional<double> number = parse_float(text)) return *number;
  throw WrongCall("cannot read --tolerance {}; write it like 0.001 or 1e-4", quote(text));
}

double parse_max_error(const std::string& text) {
  const bool is_percentage = text.ends_with('%');
  const double error = is_percentage
                           ? parse_float(text.substr(0, text.size() - 1)).value_or(0) / 100
                           : parse_float(text).value_or(0);
  if (error > 0 && error <= 1) return error;
  throw WrongCall("--max-error takes a share above 0 and up to 1, such as 0.05 or 5%, not {}",
                  quote(text));
}

double parse_size_ratio(const std::string& text) {
  const double ratio =
      parse_float(text.ends_with('x') ? text.substr(0, text.size() - 1) : text).value_or(0);
  if (ratio < 1)
    throw WrongCall("--max-size takes a ratio of 1 or more, such as 1.1, not {}", quote(text));
  return ratio;
}

Precision parse_precision(const std::string& text) {
  const Precision precision = precision_named(text).value_or(Precision::AsModel);
  if (precision == Precision::AsModel)
    throw WrongCall("--precision takes fp32, tf32, fp16, int8 or int4, not {}", quote(text));
  return precision;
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

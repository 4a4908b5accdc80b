#include "frontend/constant_inputs.h"

#include <algorithm>
#include <charconv>

#include "frontend/messages.h"

namespace onnxc {
namespace {

/// The flag is meant for settings. A larger constant belongs in the model.
constexpr int64_t kMostFlagElements = 1 << 20;

template <typename T>
std::optional<T> parse_whole_text(std::string_view text) {
  T number{};
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && rest == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<Scalar> parse_element(std::string_view text, ElementType type) {
  if (is_float(type)) {
    const std::optional<double> number = parse_whole_text<double>(text);
    return number ? std::optional(Scalar::from_float(*number)) : std::nullopt;
  }
  if (type == ElementType::Bool && (text == "true" || text == "false"))
    return Scalar::from_integer(text == "true" ? 1 : 0);
  const std::optional<int64_t> integer =
      type == ElementType::UInt64 ? std::optional<int64_t>(parse_whole_text<uint64_t>(text))
                                  : parse_whole_text<int64_t>(text);
  if (!integer || narrow(Scalar::from_integer(*integer), type).integer() != *integer)
    return std::nullopt;
  return Scalar::from_integer(*integer);
}

}  // namespace

Tensor constant_from_flag(TensorType type, const std::vector<std::string>& numbers) {
  const Shape declared = type.shape;
  if (const auto open = std::ranges::find_if(type.shape, &Extent::is_open);
      open != type.shape.end()) {
    *open = 1;
    *open = std::ssize(numbers) / std::max<int64_t>(type.size().fixed(), 1);
  }
  const int64_t size = type.size().fixed();
  require(size == std::ssize(numbers) || (numbers.size() == 1 && type.shape == declared),
          "{} numbers do not fill the shape {}; list them all, or give one and fix the shape with "
          "--shape",
          numbers.size(), to_string(declared));
  require(size <= kMostFlagElements, "it has more than {} elements", kMostFlagElements);
  return Tensor::generate(type, [&](int64_t offset) {
    const std::string& text = numbers[offset % numbers.size()];
    const std::optional<Scalar> element = parse_element(text, type.element);
    require(element.has_value(), "{} is no value of its type, {}", quote(text),
            to_string(type.element));
    return element.value();
  });
}

}  // namespace onnxc

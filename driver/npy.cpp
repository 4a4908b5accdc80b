#include "driver/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ir/printer.h"

namespace onnxc {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

/// numpy's letter and size, such as "f4".
std::string type_code(ElementType type) {
  const char letter = type == ElementType::Bool ? 'b' : to_string(type).front();
  return fmt::format("{}{}", letter, byte_size(type));
}

[[noreturn]] void refuse_header() {
  throw UserError("its header is damaged; save it again with numpy.save");
}

/// The text of the header's dictionary from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', std::min(header.find(key), header.size()));
  const size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) refuse_header();
  return header.substr(start);
}

Shape parse_tuple(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) refuse_header();
  Shape shape;
  for (const char* next = text.data() + 1; next < text.data() + end;) {
    if (*next == ',' || *next == ' ' || *next == 'L') {
      ++next;
      continue;
    }
    const auto [rest, error] = std::from_chars(next, text.data() + end, shape.emplace_back());
    if (error != std::errc()) refuse_header();
    next = rest;
  }
  return shape;
}

ElementType parse_element_type(std::string_view description) {
  for (const ElementType type : kTensorElementTypes)
    if (description.size() == 3 && description.substr(1) == type_code(type)) return type;
  throw UserError(
      "its elements are of numpy's type {}; convert them with astype to the type that the model "
      "takes",
      quote(description));
}

Tensor from_column_major(const Tensor& stored) {
  const Shape& shape = stored.shape();
  return Tensor::generate(stored.type(), [&](int64_t offset) {
    int64_t source = 0;
    for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
      source = source * shape[axis] + offset % shape[axis];
    return stored.at(source);
  });
}

}  // namespace

Tensor parse_npy(std::string_view file) {
  if (file.starts_with("PK"))
    throw UserError(
        "it is a zip archive, as numpy.savez and torch.save write; save each input with "
        "numpy.save");
  if (!file.starts_with(kMagic) || file.size() < 12)
    throw UserError("it is not a .npy file; write it with numpy.save");
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  uint32_t header_length = 0;
  std::memcpy(&header_length, file.data() + kMagic.size() + 2, length_bytes);
  file.remove_prefix(kMagic.size() + 2 + length_bytes);
  if (header_length > file.size()) refuse_header();
  const std::string_view header = file.substr(0, header_length);
  const std::string_view data = file.substr(header_length);

  const std::string_view quoted = value_of(header, "descr");
  const std::string_view description =
      quoted.substr(1, std::min<size_t>(quoted.find(quoted.front(), 1) - 1, 20));
  const TensorType type{parse_element_type(description), parse_tuple(value_of(header, "shape"))};
  if (std::ssize(data) != type.bytes())
    throw UserError(
        "it has {} bytes of data, and {} takes {}; it may be cut short, so save it again",
        data.size(), to_string(type), type.bytes());

  const auto stored = std::as_bytes(std::span(data));
  Bytes bytes(stored.begin(), stored.end());
  if (description.front() == '>') {
    const int size = byte_size(type.element);
    for (auto element = bytes.begin(); element != bytes.end(); element += size)
      std::reverse(element, element + size);
  }
  Tensor tensor(type, std::move(bytes));
  return value_of(header, "fortran_order").starts_with("True") ? from_column_major(tensor) : tensor;
}

std::string to_npy(const Tensor& tensor) {
  constexpr int64_t kBytesBeforeHeader = 10;
  const ElementType type = tensor.type().element;
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  byte_size(type) == 1 ? '|' : '<', type_code(type),
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  header.resize(round_up(kBytesBeforeHeader + std::ssize(header) + 1, 64) - kBytesBeforeHeader - 1,
                ' ');
  header += '\n';

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  file += header;
  return file.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
}

}  // namespace onnxc

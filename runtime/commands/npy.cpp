#include "runtime/commands/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;
constexpr size_t kMostAxes = 64;  // numpy allows no more axes than this.

[[noreturn]] void refuse_file(const std::string& reason) {
  throw Error(ErrorKind::InvalidArgument, reason);
}
[[noreturn]] void refuse_header() {
  refuse_file("its header is damaged; save it again with numpy.save");
}

/// Returns numpy's letter and size for the type, such as "f4".
std::string type_code(ElementType type) {
  return name_of(type)[0] + std::to_string(element_bytes(type));
}

/// Returns the text of the header's dictionary from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', std::min(header.find(key), header.size()));
  const size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) refuse_header();
  return header.substr(start);
}

std::vector<int64_t> parse_shape(std::string_view text) {
  const size_t end = text.find(')');
  if (text[0] != '(' || end == std::string_view::npos) refuse_header();
  std::vector<int64_t> shape;
  for (const char* next = text.data() + 1; next < text.data() + end;) {
    if (*next == ',' || *next == ' ' || *next == 'L') {
      ++next;
      continue;
    }
    const auto [rest, error] = std::from_chars(next, text.data() + end, shape.emplace_back());
    if (error != std::errc()) refuse_header();
    next = rest;
    if (shape.size() > kMostAxes) refuse_header();
  }
  return shape;
}

ElementType parse_element_type(std::string_view description) {
  for (size_t i = 0; i < kElementTypeNames.size(); ++i) {
    const auto type = static_cast<ElementType>(i);
    if (description.size() == 3 && description.substr(1) == type_code(type)) return type;
  }
  refuse_file("its elements are of numpy's type " + quote(description) +
              "; convert them with astype to the type that the model takes");
}

uint64_t data_bytes(const TensorInfo& tensor) {
  try {
    return byte_size(tensor);
  } catch (const Error&) {
    refuse_header();
  }
}

Bytes from_column_major(const TensorInfo& tensor, ByteView stored) {
  const size_t size = element_bytes(tensor.type);
  Bytes data(stored.size());
  for (size_t target = 0; target < data.size() / size; ++target) {
    uint64_t source = 0;
    uint64_t rest = target;
    for (size_t axis = tensor.shape.size(); axis-- > 0; rest /= tensor.shape[axis]) {
      source = source * tensor.shape[axis] + rest % tensor.shape[axis];
    }
    std::memcpy(&data[target * size], stored.data() + source * size, size);
  }
  return data;
}

/// Returns the header's dictionary, and advances `file` to the data behind it.
std::string_view take_header(std::string_view& file) {
  if (file.substr(0, 2) == "PK") {
    refuse_file(
        "it is a zip archive, as numpy.savez and torch.save write; save each input with "
        "numpy.save");
  }
  if (file.substr(0, kMagic.size()) != kMagic ||
      file.size() < kMagic.size() + kVersionBytes + sizeof(uint32_t)) {
    refuse_file("it is not a .npy file; write it with numpy.save");
  }
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  file.remove_prefix(kMagic.size() + kVersionBytes);
  uint32_t length = 0;
  std::memcpy(&length, file.data(), length_bytes);
  file.remove_prefix(length_bytes);
  if (length > file.size()) refuse_header();
  const std::string_view header = file.substr(0, length);
  file.remove_prefix(length);
  return header;
}

}  // namespace

NpyHeader parse_npy_header(ByteView start, uint64_t file_bytes) {
  constexpr size_t kLongestDescription = 20;
  std::string_view rest = start.text();
  const std::string_view fields = take_header(rest);
  const std::string_view quoted = value_of(fields, "descr");
  const std::string_view description =
      quoted.substr(1, std::min(quoted.find(quoted.front(), 1) - 1, kLongestDescription));

  NpyHeader header{{"", parse_element_type(description), parse_shape(value_of(fields, "shape"))},
                   start.size() - rest.size()};
  const uint64_t stored = file_bytes - std::min<uint64_t>(header.bytes, file_bytes);
  if (const uint64_t needed = data_bytes(header.info); stored != needed) {
    refuse_file("it has " + std::to_string(stored) + " bytes of data, and " +
                spell_type(header.info) + " takes " + std::to_string(needed) +
                "; it may be cut short, so save it again");
  }
  header.is_column_major = value_of(fields, "fortran_order").substr(0, 4) == "True";
  header.is_big_endian = description.front() == '>';
  return header;
}

HostTensor decode_npy(const NpyHeader& header, ByteView stored) {
  HostTensor tensor{header.info, header.is_column_major ? from_column_major(header.info, stored)
                                                        : Bytes(stored.begin(), stored.end())};
  if (header.is_big_endian) {
    const size_t size = element_bytes(tensor.info.type);
    for (size_t at = 0; at < tensor.data.size(); at += size) {
      std::reverse(tensor.data.data() + at, tensor.data.data() + at + size);
    }
  }
  return tensor;
}

HostTensor parse_npy(ByteView file) {
  const NpyHeader header = parse_npy_header(file, file.size());
  return decode_npy(header, file.slice(header.bytes, file.size() - header.bytes));
}

std::string npy_header(const TensorInfo& tensor) {
  constexpr size_t kBytesBeforeHeader = kMagic.size() + kVersionBytes + sizeof(uint16_t);
  constexpr size_t kDataAlignment = 64;
  std::string header = std::string("{'descr': '") + (element_bytes(tensor.type) == 1 ? '|' : '<') +
                       type_code(tensor.type) + "', 'fortran_order': False, 'shape': (" +
                       join_numbers(tensor.shape) + (tensor.shape.size() == 1 ? "," : "") + "), }";
  header.resize(
      round_up(kBytesBeforeHeader + header.size() + 1, kDataAlignment) - kBytesBeforeHeader, ' ');
  header.back() = '\n';
  std::string start(kMagic);
  start += {1, 0, static_cast<char>(header.size() & 0xFF), static_cast<char>(header.size() >> 8)};
  return start + header;
}

}  // namespace onnxc::runtime

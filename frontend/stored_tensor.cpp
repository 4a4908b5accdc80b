#include "frontend/stored_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <fstream>

#include "frontend/messages.h"
#include "ir/match.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian bytes");

/// This table is indexed by ONNX's data type code. The narrow types follow it.
constexpr auto kDataTypes = std::to_array<std::string_view>(
    {"undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
     "float16", "float64", "uint32", "uint64", "complex64", "complex128"});

void require_byte_count(const TensorType& type, uint64_t found) {
  require(found == static_cast<uint64_t>(type.bytes().fixed()),
          "{} takes {} bytes, but {} are stored", to_string(type), type.bytes().fixed(), found);
}

std::optional<uint64_t> number_entry(const ExternalTensor& tensor, const std::string& key) {
  const auto entry = tensor.entries.find(key);
  if (entry == tensor.entries.end()) return std::nullopt;
  const std::string& text = entry->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && end == text.data() + text.size(),
          "its external data's {} is {}, not a number of bytes; export the model again", key,
          quote(text));
  return number;
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Finds the external data file that `location` names. The file must lie in the model's folder, so
/// that a model cannot read other files into its weights. Download caches keep symbolic links in
/// that folder, so a link may also point beside the file that the model's own link points to.
fs::path find_data_file(const fs::path& model, const std::string& location) {
  const auto require_inside = [&](bool inside) {
    require(inside,
            "its external data {} is outside the model's folder; export the model again with its "
            "data beside it",
            quote(location));
  };
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && location.find('\0') == std::string::npos,
          "its external data's location {} is not a file's name; export the model again",
          quote(location));
  require_inside(relative.is_relative() && *relative.begin() != "..");

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path(), error);
  fs::path file = fs::canonical(folder / relative, error);
  require(!error, "its external data {} cannot be opened ({}); copy that file beside the model",
          quote(location), error.message());
  require_inside(is_within(file, folder) ||
                 file.parent_path() == fs::canonical(model, error).parent_path());
  require(fs::is_regular_file(file, error),
          "its external data {} is not a regular file; copy that file beside the model",
          quote(location));
  return file;
}

Tensor load_external(const ExternalTensor& tensor) {
  const auto entry = tensor.entries.find("location");
  const std::string location = entry == tensor.entries.end() ? "" : entry->second;
  const fs::path file = find_data_file(tensor.model, location);
  const uint64_t offset = number_entry(tensor, "offset").value_or(0);
  const uint64_t length = tensor.type.bytes().fixed();
  const uint64_t stored = number_entry(tensor, "length").value_or(length);
  require(stored == length,
          "{} takes {} bytes, but its external data has {}; export the model again",
          to_string(tensor.type), length, stored);

  std::error_code error;
  const uint64_t size = fs::file_size(file, error);
  require(!error && offset <= size && length <= size - offset,
          "its {} bytes at offset {} run past the end of {}, which has {}; fetch that file again "
          "(in a Git clone, with `git lfs pull`)",
          length, offset, quote(location), size);
  Bytes bytes(length);
  std::ifstream stream(file, std::ios::binary);
  stream.seekg(static_cast<std::streamoff>(offset));
  stream.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  require(stream.good(), "its external data {} cannot be read; check that file's permissions",
          quote(location));
  return tensor_from_bytes(tensor.type, std::move(bytes));
}

}  // namespace

ElementType element_type_of(int64_t data_type) {
  if (const NarrowType* narrow = narrow_type_of(data_type))
    throw Unsupported("the element type {} is supported only for weights and by casts",
                      narrow->name);
  if (data_type < 0 || data_type >= std::ssize(kDataTypes))
    throw Unsupported("the element type numbered {} is not supported", data_type);
  for (ElementType type : kTensorElementTypes)
    if (to_string(type) == kDataTypes[data_type]) return type;
  throw Unsupported("the element type {} is not supported", kDataTypes[data_type]);
}

Tensor tensor_from_bytes(TensorType type, Bytes bytes) {
  require_byte_count(type, bytes.size());
  if (type.element == ElementType::Bool)
    for (std::byte& value : bytes) value = std::min(value, std::byte{1});
  return {std::move(type), std::move(bytes)};
}

Tensor load(const StoredTensor& stored) {
  return match(
      stored, [](const Tensor& tensor) { return tensor; },
      [](const ExternalTensor& tensor) { return load_external(tensor); },
      [](const NarrowTensor& tensor) {
        const Tensor list = std::visit([](const auto& bytes) { return load(bytes); }, tensor.bytes);
        return unpack_bits(list.bytes(), tensor.stored_bits,
                           {code_type(*tensor.type), tensor.shape});
      },
      [](const UnreadableTensor& tensor) -> Tensor { throw UserError("{}", tensor.reason); });
}

const NarrowType* narrow_type_of(const StoredTensor& stored) {
  const auto* narrow = std::get_if<NarrowTensor>(&stored);
  return narrow != nullptr ? narrow->type : nullptr;
}

int64_t external_bytes(const StoredTensor& stored) {
  const auto* narrow = std::get_if<NarrowTensor>(&stored);
  const auto* external = narrow != nullptr ? std::get_if<ExternalTensor>(&narrow->bytes)
                                           : std::get_if<ExternalTensor>(&stored);
  return external != nullptr ? external->type.bytes().fixed() : 0;
}

}  // namespace onnxc

#include "driver/cli/npz.h"

#define ZLIB_CONST
#include <zlib.h>

#include <cstdint>

#include "support/error.h"

namespace onnxc {
namespace {

[[noreturn]] void refuse_archive() {
  throw UserError("the archive is damaged or cut short; save it again with numpy.savez");
}

std::string_view zip_slice(std::string_view bytes, size_t offset, size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) refuse_archive();
  return bytes.substr(offset, size);
}

template <typename Integer>
Integer zip_field(std::string_view bytes, size_t offset) {
  Integer value = 0;
  zip_slice(bytes, offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// An entry of a zip file's central directory.
struct ZipEntry {
  uint16_t method = 0;
  uint32_t crc = 0;
  uint32_t stored_size = 0;
  uint32_t size = 0;
  uint32_t header_offset = 0;
  std::string_view name;
};

/// Moves `offset` past the entry.
ZipEntry read_zip_entry(std::string_view archive, size_t& offset) {
  constexpr size_t kFixedBytes = 46;
  const std::string_view fixed = zip_slice(archive, offset, kFixedBytes);
  if (!fixed.starts_with("PK\1\2")) refuse_archive();
  const ZipEntry entry{
      .method = zip_field<uint16_t>(fixed, 10),
      .crc = zip_field<uint32_t>(fixed, 16),
      .stored_size = zip_field<uint32_t>(fixed, 20),
      .size = zip_field<uint32_t>(fixed, 24),
      .header_offset = zip_field<uint32_t>(fixed, 42),
      .name = zip_slice(archive, offset + kFixedBytes, zip_field<uint16_t>(fixed, 28))};
  const size_t extras_and_comment = zip_field<uint16_t>(fixed, 30) + zip_field<uint16_t>(fixed, 32);
  offset += kFixedBytes + entry.name.size() + extras_and_comment;
  return entry;
}

std::string inflate_member(std::string_view stored, uint32_t size) {
  constexpr size_t kBestRatio = 1032;  // Of deflate. A larger claim is damage, and gets no memory.
  if (size > (stored.size() + 1) * kBestRatio) refuse_archive();
  std::string content(size, '\0');
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(stored.data()),
                  .avail_in = static_cast<uInt>(stored.size()),
                  .next_out = reinterpret_cast<Bytef*>(content.data()),
                  .avail_out = size};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const int status = inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  if (status != Z_STREAM_END) refuse_archive();
  return content;
}

std::string extract_member(std::string_view archive, const ZipEntry& entry) {
  if (entry.size == UINT32_MAX || entry.header_offset == UINT32_MAX)
    throw UserError("archives of over 2 GiB are not supported; save each array with numpy.save");
  constexpr size_t kFixedBytes = 30;
  const std::string_view header = zip_slice(archive, entry.header_offset, kFixedBytes);
  const size_t name_and_extras = zip_field<uint16_t>(header, 26) + zip_field<uint16_t>(header, 28);
  const std::string_view stored =
      zip_slice(archive, entry.header_offset + kFixedBytes + name_and_extras, entry.stored_size);
  std::string content =
      entry.method == Z_DEFLATED ? inflate_member(stored, entry.size) : std::string(stored);
  if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) != entry.crc)
    refuse_archive();
  return content;
}

}  // namespace

std::vector<NpzArray> unpack_npz(std::string_view archive) {
  constexpr std::string_view kSuffix = ".npy";
  const std::string_view end_record = zip_slice(archive, archive.rfind("PK\5\6"), 22);
  size_t offset = zip_field<uint32_t>(end_record, 16);
  std::vector<NpzArray> arrays;
  for (int left = zip_field<uint16_t>(end_record, 10); left > 0; --left) {
    const ZipEntry entry = read_zip_entry(archive, offset);
    if (entry.name.ends_with(kSuffix))
      arrays.push_back({std::string(entry.name.substr(0, entry.name.size() - kSuffix.size())),
                        extract_member(archive, entry)});
  }
  if (arrays.empty())
    throw UserError(
        "it is a zip archive without arrays, such as torch.save writes; use numpy.save(path, "
        "tensor.numpy())");
  return arrays;
}

}  // namespace onnxc

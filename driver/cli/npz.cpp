#include "driver/cli/npz.h"

#include <zip.h>

#include <array>
#include <memory>

#include "support/error.h"

namespace onnxc {
namespace {

using ZipArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

[[noreturn]] void refuse_archive() {
  throw UserError("the archive is damaged or cut short; save it again with numpy.savez");
}

ZipArchive open_zip(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), /*freep=*/0, nullptr);
  ZipArchive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (archive) return archive;
  zip_source_free(source);  // Only an archive that opened owns its source.
  refuse_archive();
}

/// The content grows as it arrives, so a damaged size in the directory allocates nothing. libzip
/// checks the CRC at the end of the member.
std::string read_zip_member(zip_t* archive, zip_uint64_t index) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(
      zip_fopen_index(archive, index, 0), zip_fclose);
  if (!member) refuse_archive();
  std::string content;
  std::array<char, 1 << 16> chunk{};
  while (const zip_int64_t count = zip_fread(member.get(), chunk.data(), chunk.size())) {
    if (count < 0) refuse_archive();
    content.append(chunk.data(), count);
  }
  return content;
}

}  // namespace

std::vector<NpzArray> unpack_npz(std::string_view archive) {
  constexpr std::string_view kSuffix = ".npy";
  const ZipArchive zip = open_zip(archive);
  std::vector<NpzArray> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip.get(), 0); ++i) {
    const std::string name = zip_get_name(zip.get(), i, ZIP_FL_ENC_RAW);
    if (name.ends_with(kSuffix))
      arrays.push_back(
          {name.substr(0, name.size() - kSuffix.size()), read_zip_member(zip.get(), i)});
  }
  if (arrays.empty())
    throw UserError(
        "it is a zip archive without arrays, such as torch.save writes; use numpy.save(path, "
        "tensor.numpy())");
  return arrays;
}

}  // namespace onnxc

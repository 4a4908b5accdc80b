#include "driver/data/npz.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>

#include "support/error.h"
#include "support/interruption.h"
#include "support/temporary_folder.h"

namespace onnxc {
namespace {

using ZipArchive = std::shared_ptr<zip_t>;

[[noreturn]] void refuse_archive() {
  throw UserError("the archive is damaged or cut short; save it again with numpy.savez");
}

ZipArchive open_zip(zip_source_t* source) {
  if (source == nullptr) refuse_archive();
  if (zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr))
    return {archive, zip_discard};
  zip_source_free(source);  // Only an archive that opened owns its source.
  refuse_archive();
}

class ZipMember {
 public:
  ZipMember(ZipArchive archive, const zip_stat_t& entry)
      : archive_(std::move(archive)),
        index_(entry.index),
        size_(entry.size),
        is_compressed_(entry.comp_method != ZIP_CM_STORE) {}

  /// The content grows as it arrives, so a damaged size in the directory allocates nothing.
  std::string read(uint64_t offset, uint64_t count) {
    // Each step back would unpack the array from its start again, so shuffled samples would take
    // time that grows with the square of their number.
    constexpr uint64_t kLongestRepeat = 1 << 20;
    if (is_compressed_ && !copy_.is_open() && offset > kLongestRepeat && offset < position_)
      unpack_to_copy();
    if (!copy_.is_open()) return unpack(offset, count);
    std::string content(count, '\0');
    if (!copy_.seekg(static_cast<std::streamoff>(offset)).read(content.data(), std::ssize(content)))
      refuse_copy();
    return content;
  }

 private:
  [[noreturn]] static void refuse_copy() {
    throw UserError(
        "there is no room to unpack it; set TMPDIR to a larger folder, or save it with "
        "numpy.savez");
  }

  /// The copy's folder is removed at once, so nothing stays behind however the command ends.
  void unpack_to_copy() {
    copy_.open(TemporaryFolder().write("unpacked.npy", ""),
               std::ios::in | std::ios::out | std::ios::binary);
    constexpr uint64_t kPiece = 1 << 20;
    for (uint64_t offset = 0; offset < size_; offset += kPiece) {
      throw_if_interrupted();
      if (!(copy_ << unpack(offset, std::min(kPiece, size_ - offset)) << std::flush)) refuse_copy();
    }
  }

  std::string unpack(uint64_t offset, uint64_t count) {
    seek(offset);
    std::string content;
    advance(count, &content);
    if (position_ == size_) close();
    return content;
  }

  void seek(uint64_t offset) {
    if (!file_ || (is_compressed_ && offset < position_)) {
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      if (!file_) refuse_archive();
      position_ = 0;
    }
    if (is_compressed_ || offset == position_) return advance(offset - position_, nullptr);
    if (zip_fseek(file_.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0) refuse_archive();
    position_ = offset;
  }

  void advance(uint64_t count, std::string* content) {
    std::array<char, 1 << 16> chunk{};
    for (const uint64_t end = position_ + count; position_ < end;) {
      const zip_int64_t got =
          zip_fread(file_.get(), chunk.data(), std::min<uint64_t>(end - position_, chunk.size()));
      if (got <= 0) refuse_archive();
      if (content != nullptr) content->append(chunk.data(), got);
      position_ += got;
    }
  }

  /// libzip checks the CRC when it is asked for more than the member has.
  void close() {
    char more = 0;
    if (zip_fread(file_.get(), &more, 1) != 0) refuse_archive();
    file_.reset();
  }

  ZipArchive archive_;
  zip_uint64_t index_;
  uint64_t size_;
  bool is_compressed_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_{nullptr, zip_fclose};
  uint64_t position_ = 0;
  std::fstream copy_;  ///< If this is open, it holds the whole member.
};

std::vector<NpyStream> streams_of(const ZipArchive& zip) {
  constexpr std::string_view kSuffix = ".npy";
  std::vector<NpyStream> streams;
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(zip.get(), i, ZIP_FL_ENC_RAW, &entry) != 0) refuse_archive();
    const std::string name = entry.name;
    if (!name.ends_with(kSuffix)) continue;
    streams.push_back({name.substr(0, name.size() - kSuffix.size()), entry.size,
                       std::bind_front(&ZipMember::read, std::make_shared<ZipMember>(zip, entry))});
  }
  if (streams.empty())
    throw UserError(
        "it is a zip archive without arrays, such as torch.save writes; use numpy.save(path, "
        "tensor.numpy())");
  return streams;
}

}  // namespace

std::vector<NpzArray> unpack_npz(std::string_view archive) {
  std::vector<NpzArray> arrays;
  for (const NpyStream& stream : streams_of(open_zip(
           zip_source_buffer_create(archive.data(), archive.size(), /*freep=*/0, nullptr))))
    arrays.push_back({stream.name, stream.read(0, stream.bytes)});
  return arrays;
}

std::vector<NpyStream> open_npz(const std::filesystem::path& path) {
  return streams_of(open_zip(zip_source_file_create(path.c_str(), 0, /*length=*/-1, nullptr)));
}

}  // namespace onnxc

#include "driver/data/stored_array.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "support/error.h"
#include "support/files.h"

namespace onnxc {
namespace {

NpyStream open_npy(const std::filesystem::path& path) {
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*file) throw UserError("{}", std::strerror(errno));
  return {"", std::filesystem::file_size(path), [file](uint64_t offset, uint64_t count) {
            std::string content(count, '\0');
            if (!file->seekg(static_cast<std::streamoff>(offset))
                     .read(content.data(), std::ssize(content)))
              throw UserError("it has become shorter; let nothing change it meanwhile");
            return content;
          }};
}

}  // namespace

StoredArray::StoredArray(NpyStream stream, std::string source)
    : stream_(std::move(stream)), source_(std::move(source)) {
  // numpy itself refuses a header of more than 10,000 bytes.
  constexpr uint64_t kLongestHeader = 1 << 14;
  try {
    header_ = runtime::parse_npy_header(stream_.read(0, std::min(stream_.bytes, kLongestHeader)),
                                        stream_.bytes);
  } catch (const std::runtime_error& error) {
    throw UserError("cannot read {}: {}", source_, error.what());
  }
}

runtime::HostTensor StoredArray::read_row(int64_t row) {
  runtime::NpyHeader part = header_;
  part.info.shape.erase(part.info.shape.begin());
  const uint64_t row_bytes = runtime::byte_size(part.info);
  if (header_.is_column_major) {
    if (!whole_) whole_ = read();
    const runtime::ByteView bytes =
        runtime::ByteView(whole_->data).slice(row * row_bytes, row_bytes);
    return {part.info, {bytes.begin(), bytes.end()}};
  }
  part.bytes += row * row_bytes;
  return read_at(part);
}

runtime::HostTensor StoredArray::read_at(const runtime::NpyHeader& part) const try {
  return runtime::decode_npy(part, stream_.read(part.bytes, runtime::byte_size(part.info)));
} catch (const UserError& error) {
  throw UserError("cannot read {}: {}", source_, error.what());
}

std::vector<std::shared_ptr<StoredArray>> open_arrays(const std::filesystem::path& path) {
  const bool is_archive = read_start(path, 2) == "PK";
  std::vector<NpyStream> streams;
  try {
    streams = is_archive ? open_npz(path) : std::vector{open_npy(path)};
  } catch (const UserError& error) {
    throw UserError("cannot read {}: {}", path.string(), error.what());
  }
  std::vector<std::shared_ptr<StoredArray>> arrays;
  for (NpyStream& stream : streams) {
    const std::string source = path.string() + (is_archive ? ":" + stream.name : "");
    arrays.push_back(std::make_shared<StoredArray>(std::move(stream), source));
  }
  return arrays;
}

}  // namespace onnxc

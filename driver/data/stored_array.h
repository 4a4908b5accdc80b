#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/data/npz.h"
#include "runtime/commands/npy.h"

namespace onnxc {

/// A StoredArray is an array that stays in its file, and is read whole or a row at a time. All
/// functions throw UserError, which names the array.
class StoredArray {
 public:
  StoredArray(NpyStream stream, std::string source);

  const std::string& name() const { return stream_.name; }
  /// Messages call the array by this: its file, or "FILE:ARRAY".
  const std::string& source() const { return source_; }
  const std::vector<int64_t>& shape() const { return header_.info.shape; }

  runtime::HostTensor read() const { return read_at(header_); }
  /// Returns `array[row]`.
  runtime::HostTensor read_row(int64_t row);

 private:
  runtime::HostTensor read_at(const runtime::NpyHeader& part) const;

  NpyStream stream_;
  std::string source_;
  runtime::NpyHeader header_;
  /// The rows of a column-major array are spread over the whole file, so it is kept in memory.
  std::optional<runtime::HostTensor> whole_;
};

/// Opens the arrays of a .npy or .npz file.
std::vector<std::shared_ptr<StoredArray>> open_arrays(const std::filesystem::path& path);

}  // namespace onnxc

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc::runtime::opencl {

/// A ProgramCache is a folder of program binaries, which processes can share. It only saves time,
/// so a file that cannot be read, trusted or written is no failure.
class ProgramCache {
 public:
  static constexpr uint64_t kDefaultLimitBytes = uint64_t{256} << 20;

  /// Returns the folder that the environment asks for, or "" for none.
  static std::string default_folder();

  /// Without a folder, the cache keeps nothing.
  explicit ProgramCache(std::string folder, uint64_t limit_bytes = kDefaultLimitBytes)
      : folder_(std::move(folder)), limit_bytes_(limit_bytes) {}

  bool enabled() const { return !folder_.empty(); }

  std::optional<Bytes> load(const std::string& key) const;
  /// Stores the binary, and then removes the least recently used entries until the rest fit the
  /// limit.
  void store(const std::string& key, ByteView binary) const;

 private:
  std::string path_of(const std::string& key) const;
  void trim() const;

  std::string folder_;
  uint64_t limit_bytes_;
};

}  // namespace onnxc::runtime::opencl

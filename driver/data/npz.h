#pragma once

// These functions read what numpy.savez or numpy.savez_compressed wrote. They throw UserError.

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc {

struct NpzArray {
  std::string name;
  std::string npy;  ///< These are the bytes of a .npy file.
};

/// Returns the arrays in an archive, in their order.
std::vector<NpzArray> unpack_npz(std::string_view archive);

/// An NpyStream reads a .npy file in parts.
struct NpyStream {
  std::string name;
  uint64_t bytes = 0;
  /// Returns `count` bytes from `offset` on. A large compressed array is unpacked into a temporary
  /// file if it is read out of order.
  std::function<std::string(uint64_t offset, uint64_t count)> read;
};

/// Opens the arrays in an archive, in their order, and reads none of them yet.
std::vector<NpyStream> open_npz(const std::filesystem::path& path);

}  // namespace onnxc

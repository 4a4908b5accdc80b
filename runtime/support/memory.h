#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// Kernels may assume that arenas, scratch and weights start at a multiple of this many bytes.
constexpr size_t kBufferAlignment = 64;

size_t page_bytes();

/// Pages owns zeroed, page-aligned memory that comes straight from the operating system, to which
/// it returns in full. Large blocks ask for huge pages, which spare kernels most of their TLB
/// misses.
class Pages {
 public:
  Pages() = default;
  explicit Pages(uint64_t size);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  /// Returns null if the size is 0.
  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  ByteView view() const { return {data_, size_}; }
  void fill(uint8_t value);
  /// If the memory is smaller than `size`, frees it and allocates anew, which loses its content. A
  /// failure leaves it empty.
  void grow_to(uint64_t size);
  /// If the memory is smaller than `size`, makes it that large, perhaps at another address. It
  /// keeps its pages, so nothing is copied or faulted in again. A failure leaves it as it was.
  void extend_to(uint64_t size);

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

/// Returns a page-aligned copy of `bytes`.
SharedBytes copy_to_pages(ByteView bytes);

/// A file's bytes are either copied into memory or mapped.
enum class FileAccess {
  Copy,  ///< The bytes are read, so nothing that then happens to the file matters.
  Map,   ///< Overwriting the file changes mapped bytes, or makes reading them a SIGBUS.
};

/// Returns the content of a regular file, page-aligned.
SharedBytes file_bytes(const std::string& path, FileAccess access = FileAccess::Copy);

}  // namespace onnxc::runtime

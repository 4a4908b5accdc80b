#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::runtime {

using Bytes = std::vector<uint8_t>;

/// A ByteView refers to bytes that someone else owns.
class ByteView {
 public:
  ByteView() = default;
  ByteView(const void* data, size_t size) : data_(static_cast<const uint8_t*>(data)), size_(size) {}
  ByteView(const Bytes& bytes) : ByteView(bytes.data(), bytes.size()) {}
  ByteView(const std::string& text) : ByteView(text.data(), text.size()) {}

  const uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const uint8_t* begin() const { return data_; }
  const uint8_t* end() const { return data_ + size_; }

  /// The range must lie inside the view: see `range_fits`.
  ByteView slice(size_t offset, size_t size) const { return {data_ + offset, size}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

 private:
  const uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

/// SharedBytes pairs bytes with whatever keeps them alive. Without an owner, they are borrowed.
struct SharedBytes {
  ByteView view;
  std::shared_ptr<const void> owner;
};

/// A sink receives a stream piece by piece, and reports failure by throwing.
using ByteSink = std::function<void(ByteView)>;

/// Tells whether [offset, offset + size) lies in [0, limit), without overflow.
constexpr bool range_fits(uint64_t offset, uint64_t size, uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

constexpr uint64_t round_up(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace onnxc::runtime

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/format/manifest.h"
#include "runtime/opencl/device.h"

namespace onnxc::runtime::opencl {

/// A Span is the bytes from `begin` up to `end`.
struct Span {
  uint64_t begin = 0;
  uint64_t end = 0;
};

/// Returns ascending spans of at most `limit` bytes that start at multiples of 64, such that each
/// of the `used` spans lies in one of them, together with all that it overlaps. Throws `Error` if
/// that is impossible. `name` says what is being split.
std::vector<Span> split_around(std::vector<Span> used, uint64_t limit, const std::string& name);

/// Kernels receive each range of memory as a buffer and an offset into it.
struct BufferOffset {
  BufferHandle buffer = nullptr;
  uint32_t offset = 0;
};

/// A Storage owns the device's buffers behind a `SplitBuffer`, one for each piece. The same input,
/// output or arena of several variants has one storage, whose buffers grow to the largest of their
/// pieces.
struct Storage {
  struct Buffer {
    OwnedBuffer handle;
    uint64_t bytes = 0;
  };

  std::vector<Buffer> buffers;
};

/// A SplitBuffer is an input, an output, an arena or the weights on the device: one buffer, or
/// several where the device allows none so large. The host reaches it by mapping, which on a Mali
/// copies nothing. Failures throw `Error`.
class SplitBuffer {
 public:
  /// `used` has the ranges that kernels take. The storage must outlive this.
  SplitBuffer(Device& device, Storage& storage, uint64_t flags, uint64_t bytes,
              std::vector<Span> used, std::string name);

  /// Makes a buffer of one piece, which `grow` sizes. Such a buffer has no fixed ranges.
  SplitBuffer(Device& device, Storage& storage, uint64_t flags, std::string name);

  /// Returns how many bytes the storage has room for. The calls below need that room.
  uint64_t capacity() const;
  /// Grows the storage to hold the pieces.
  void reserve() const;
  /// Does `Stream::grow`. The queue must be idle.
  void grow(QueueHandle queue, uint64_t bytes, uint64_t keep) const;

  /// The range must be one of the used ones, and not empty.
  BufferOffset locate(const BufferRef& range) const;

  // `write`, `fill` and `read` wait for the work in the queue. What they write is there for the
  // work that follows.
  void write(QueueHandle queue, Span span, const void* source) const;
  void fill(QueueHandle queue, Span span, uint8_t value) const;
  /// Copies `span` to `destination`, but may skip bytes that no kernel uses. Returns whether it
  /// read any.
  bool read(QueueHandle queue, Span span, void* destination) const;

 private:
  /// Calls `use(memory, span)` for each piece's share of `span`.
  template <typename Use>
  void map(QueueHandle queue, uint64_t access, Span span, Use use) const;

  Device* device_;
  Storage* storage_;
  uint64_t flags_;
  std::string name_;
  std::optional<uint64_t> fixed_bytes_;
  std::vector<Span> pieces_;
};

}  // namespace onnxc::runtime::opencl

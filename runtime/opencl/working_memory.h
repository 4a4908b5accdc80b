#pragma once

#include <array>
#include <map>
#include <vector>

#include "runtime/driver.h"
#include "runtime/opencl/kernels.h"
#include "runtime/opencl/split_buffer.h"

namespace onnxc::runtime::opencl {

/// All the executors of one module share this state on the device.
struct Resident {
  Device& device;
  Kernels& kernels;
  const SplitBuffer& weights;
  uint64_t weights_bytes;
  /// This buffer stands for empty ranges, since drivers differ in whether they take a null buffer.
  BufferHandle placeholder;
  size_t most_launches;  ///< No variant has more launches than this.
};

/// Storages hold the buffers that an executor's variants share.
struct Storages {
  /// Each input, output and arena has a storage, found by its space and index.
  std::map<std::pair<Space, size_t>, Storage> of;
  uint64_t generation = 0;  ///< The generation rises whenever a buffer is replaced.
};

/// Appends the spans that the variant may use of `whole`, which is an entire buffer.
void add_used_spans(const Variant& variant, const BufferRef& whole, std::vector<Span>& spans);

/// WorkingMemory is one variant's view of its inputs, outputs and arenas on the device. Without a
/// plan, they are split where the device allows no buffer so large. With one, they grow instead.
class WorkingMemory {
 public:
  WorkingMemory(const Resident& resident, const Variant& variant, Storages& storages);

  uint64_t generation() const { return storages_.generation; }
  /// Each buffer's capacity must be asked before its other uses.
  uint64_t capacity(Space space, uint32_t index);
  /// Does `Stream::grow`. The queue must be idle.
  void grow(QueueHandle queue, const Need& need);

  const SplitBuffer& at(Space space, size_t index) const {
    return space == Space::Weights ? resident_.weights : spaces_[size_t(space)][index];
  }
  BufferOffset locate(const BufferRef& range) const;
  /// Sets all bytes of all buffers.
  void fill(QueueHandle queue, uint8_t value) const;

 private:
  void add(Space space, std::optional<uint64_t> fixed_bytes);

  const Resident& resident_;
  const Variant& variant_;
  Storages& storages_;
  std::array<std::vector<SplitBuffer>, size_t(Space::Weights)> spaces_;
};

}  // namespace onnxc::runtime::opencl

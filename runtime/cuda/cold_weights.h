#pragma once

#include "runtime/cuda/device.h"
#include "runtime/weight_copies.h"

namespace onnxc::runtime::cuda {

/// Keeps timed runs from finding their weights in the L2 cache. Each run of a batch reads another
/// copy. A batch is a graph, so it reads the same copies every time; if those are not all of them,
/// the rest are overwritten between batches, which evicts as much as reading them would.
/// The context must be current for every call. Failures throw `Error`.
class ColdWeights {
 public:
  /// `weights` is the device address of the original weights.
  ColdWeights(const Context& context, DevicePointer weights)
      : context_(context), weights_(weights), memory_(context) {}

  /// Lays out the copies for `KernelTimer::rotate_weights`. No work may be using the earlier
  /// copies.
  void plan(const Batch& batch, uint64_t working_set_bytes);
  /// Makes the copies that a batch of `runs` reads.
  void copy_for(uint32_t runs, StreamHandle stream) const;
  /// Pushes the copies that a batch of `runs` reads out of the cache.
  void evict_for(uint32_t runs, StreamHandle stream) const;

  bool holds(const BufferRef& range) const { return copies_.holds(range); }
  DevicePointer address_of(const BufferRef& range, uint32_t run) const {
    return memory_.get() + copies_.offset_of(range, run);
  }

 private:
  uint64_t bytes_read_by(uint32_t runs) const;

  const Context& context_;
  DevicePointer weights_;
  WeightCopies copies_;
  OwnedMemory memory_;
  uint64_t capacity_ = 0;  ///< This is the size of `memory_` in bytes.
};

}  // namespace onnxc::runtime::cuda

#pragma once

#include <optional>

#include "runtime/opencl/split_buffer.h"
#include "runtime/weight_copies.h"

namespace onnxc::runtime::opencl {

/// ColdWeights holds copies of a batch's weights, which timed runs take in turn so that each
/// finds its copy out of the device's cache. Failures throw `Error`.
class ColdWeights {
 public:
  /// `weights` holds the original weights, which the copies are made from.
  ColdWeights(Device& device, const SplitBuffer& weights) : device_(device), weights_(weights) {}

  /// Makes the copies for `KernelTimer::rotate_weights`.
  void prepare(QueueHandle queue, const Batch& batch, uint64_t working_set_bytes);

  bool empty() const { return copies_.count() == 0; }
  /// Goes on to the copy that has been unused the longest.
  void advance() { ++turn_; }
  /// Returns where an argument lies in the present copy, or nothing if it is not a copied weight.
  std::optional<BufferOffset> locate(const BufferRef& range) const;

 private:
  Device& device_;
  const SplitBuffer& weights_;
  WeightCopies copies_;
  Storage storage_;
  uint64_t turn_ = 0;
};

}  // namespace onnxc::runtime::opencl

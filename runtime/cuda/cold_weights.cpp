#include "runtime/cuda/cold_weights.h"

#include <algorithm>

namespace onnxc::runtime::cuda {

void ColdWeights::plan(const Batch& batch, uint64_t working_set_bytes) {
  copies_ = {};
  // The cache does not evict strictly the oldest line, so the copies must fill twice its size to
  // clear it.
  WeightCopies copies(batch, std::min(working_set_bytes, 2 * context_.cache_bytes()));
  if (copies.bytes() > capacity_) {
    capacity_ = 0;
    // Free first: the GPU may lack room for the old and the new memory at once.
    memory_ = OwnedMemory(context_);
    memory_ = allocate(context_, copies.bytes(), "copies of the weights");
    capacity_ = copies.bytes();
  }
  copies_ = std::move(copies);
}

void ColdWeights::copy_for(uint32_t runs, StreamHandle stream) const {
  if (copies_.count() == 0) return;
  const auto copy = [&](uint64_t offset, DevicePointer source, uint64_t bytes) {
    check(api().copy(memory_.get() + offset, source, bytes, stream), "copy the weights");
  };
  for (const auto& [range, offset] : copies_.offsets())
    copy(offset, weights_ + range.first, range.second);
  const uint64_t needed = bytes_read_by(runs);
  for (uint64_t done = copies_.stride(); done < needed; done *= 2)
    copy(done, memory_.get(), std::min(done, needed - done));
}

void ColdWeights::evict_for(uint32_t runs, StreamHandle stream) const {
  const uint64_t read = bytes_read_by(runs);
  if (read == copies_.bytes()) return;
  check(api().fill_in_stream(memory_.get() + read, 0, copies_.bytes() - read, stream),
        "clear the GPU's cache");
}

uint64_t ColdWeights::bytes_read_by(uint32_t runs) const {
  return std::min<uint64_t>(runs, copies_.count()) * copies_.stride();
}

}  // namespace onnxc::runtime::cuda

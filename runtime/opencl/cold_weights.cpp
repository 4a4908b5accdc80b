#include "runtime/opencl/cold_weights.h"

#include <algorithm>

#include "runtime/support/bytes.h"

namespace onnxc::runtime::opencl {
namespace {

// The reported cache size is clamped, since many drivers report only their first level of cache, or
// none.
constexpr uint64_t kLeastCacheBytes = 4 << 20;
constexpr uint64_t kMostCacheBytes = 32 << 20;

}  // namespace

void ColdWeights::prepare(QueueHandle queue, const Batch& batch, uint64_t working_set_bytes) {
  const uint64_t cache_bytes =
      std::clamp(device_.description().cache_bytes, kLeastCacheBytes, kMostCacheBytes);
  // The copies take less than twice the working set, so half of the largest buffer is a safe limit.
  WeightCopies copies(
      batch, std::min({working_set_bytes, 2 * cache_bytes, device_.largest_buffer_bytes() / 2}));
  if (copies.offsets() == copies_.offsets() && copies.count() == copies_.count()) return;
  copies_ = {};
  if (copies.count() == 0) return;

  Bytes content(copies.bytes());
  for (const auto& [range, offset] : copies.offsets())
    weights_.read(queue, {range.first, range.first + range.second}, &content[offset]);
  for (uint64_t copy = 1; copy < copies.count(); ++copy)
    std::copy_n(content.data(), copies.stride(), &content[copy * copies.stride()]);
  const SplitBuffer buffer(device_, storage_, kBufferReadOnly, content.size(), {},
                           "copies of the weights");
  buffer.reserve();
  buffer.write(queue, {0, content.size()}, content.data());
  copies_ = std::move(copies);
  turn_ = 0;
}

std::optional<BufferOffset> ColdWeights::locate(const BufferRef& range) const {
  if (!copies_.holds(range)) return std::nullopt;
  return BufferOffset{storage_.buffers[0].handle.get(),
                      static_cast<uint32_t>(copies_.offset_of(range, turn_))};
}

}  // namespace onnxc::runtime::opencl

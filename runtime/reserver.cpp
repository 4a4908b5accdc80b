#include "runtime/reserver.h"

#include <algorithm>

namespace onnxc::runtime {

void Reserver::approve(Stream& stream, const Need* first, const Need* last, uint64_t other_bytes) {
  // Asking Linux takes longer than a small model's run, so smaller rises are approved unseen.
  constexpr uint64_t kSmallRise = 16 << 20;
  uint64_t total = other_bytes;
  uint64_t rise = 0;
  for (const Need* need = first; need != last; ++need) {
    total = saturating_sum(total, need->bytes);
    const uint64_t held = std::min(need->bytes, stream.capacity(need->space, need->index));
    rise = saturating_sum(rise, need->bytes - held);
  }
  if (rise < kSmallRise && total < saturating_sum(approved_bytes_, kSmallRise)) return;
  const MemoryLimits limits = workspace_.memory_limits();
  if (total > limits.total || rise > limits.available) {
    throw Error(ErrorKind::OutOfMemory,
                "cannot allocate the " + std::to_string(total) +
                    " bytes that these sizes need: the device has " +
                    (total > limits.total ? std::to_string(limits.total)
                                          : std::to_string(limits.available) + " free") +
                    "; use smaller inputs, or compile for narrower ranges");
  }
  approved_bytes_ = std::max(approved_bytes_, total);
}

void Reserver::reserve(Stream& stream, Need need, Growth growth) {
  const uint64_t capacity = stream.capacity(need.space, need.index);
  if (need.bytes <= capacity) return;
  need.keep = std::min(need.keep, capacity);
  if (growth == Growth::Ahead) {
    try {
      Need generous = need;
      generous.bytes = with_room_to_grow(need.bytes);
      stream.grow(generous);
      return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::OutOfMemory) throw;
    }
  }
  stream.grow(need);
}

// Small buffers double, and large ones get a quarter more.
uint64_t with_room_to_grow(uint64_t bytes) {
  constexpr uint64_t kSmall = 1 << 20;
  constexpr uint64_t kLeast = 4096;
  return std::max(kLeast, saturating_sum(bytes, std::max(std::min(bytes, kSmall), bytes / 4)));
}

}  // namespace onnxc::runtime

#pragma once

#include <vector>

#include "runtime/driver.h"

namespace onnxc::runtime {

/// A Reserver decides how an executor's buffers grow, on every device. Failures throw `Error`.
class Reserver {
 public:
  enum class Growth {
    Exact,  ///< The sizes were compiled in, so they will not rise.
    Ahead,  ///< The sizes come from a run, so buffers get room for somewhat larger ones.
  };

  explicit Reserver(const Workspace& workspace) : workspace_(workspace) {}

  /// Refuses needs that the device's memory cannot hold along with `other_bytes`. It is quick
  /// unless they are well above those that it has approved before.
  void approve(Stream& stream, const Need* first, const Need* last, uint64_t other_bytes);

  static void reserve(Stream& stream, Need need, Growth growth);

 private:
  const Workspace& workspace_;
  uint64_t approved_bytes_ = 0;
};

/// Returns the size to allocate for `bytes`, so that a rising size causes few allocations.
uint64_t with_room_to_grow(uint64_t bytes);

inline uint64_t saturating_sum(uint64_t a, uint64_t b) {
  return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

}  // namespace onnxc::runtime

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace onnxc {

/// An Allocation is arena memory that is live from one task to another, both included.
struct Allocation {
  int64_t bytes = 0;
  size_t first_task = 0;
  size_t last_task = 0;
  /// If this is set, `bytes` is only typical, and the allocation has an arena to itself while it
  /// lives.
  bool can_grow = false;

  size_t arena = 0;
  int64_t offset = 0;
};

/// Gives each allocation an arena and an aligned offset, so that none overlap while they are live.
/// Returns the sizes of the arenas, of which there is at least one. An arena has at most
/// `largest_arena` bytes, unless a single allocation needs more. Those of allocations that can grow
/// come last, and have the size 0.
std::vector<int64_t> pack_allocations(std::vector<Allocation*> allocations, int64_t largest_arena);

}  // namespace onnxc

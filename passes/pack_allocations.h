#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace onnxc {

/// Arena bytes that are in use from one task to another, both included.
struct Allocation {
  int64_t bytes = 0;
  size_t first_task = 0;
  size_t last_task = 0;

  size_t arena = 0;
  int64_t offset = 0;
};

/// Gives each an arena and an aligned offset, so that those that live together do not overlap.
/// Returns the sizes of the arenas, of which there is one at least. An arena has at most
/// `largest_arena` bytes, or the size of the one allocation that needs more.
std::vector<int64_t> pack_allocations(std::vector<Allocation*> allocations, int64_t largest_arena);

}  // namespace onnxc

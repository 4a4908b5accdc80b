#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

namespace cuda_sim {

constexpr int kSectorBytes = 32;

/// Names a thread and an interval between two of its barriers. Later ones have greater stamps.
using Stamp = uint32_t;

struct FreeArray {
  void operator()(void* array) const { std::free(array); }
};

/// From calloc, so that pages cost nothing until they are written.
template <class T>
using ZeroedArray = std::unique_ptr<T[], FreeArray>;

struct SectorUse {
  uint64_t request;  ///< The last request to touch the sector.
  uint32_t bytes;    ///< One bit for each byte that this request asked for.
};

struct Allocation {
  uint64_t address = 0;
  uint64_t size = 0;
  ZeroedArray<uint8_t> data;
  ZeroedArray<uint8_t> initialised;  ///< 0 or 1 for each byte.
  ZeroedArray<Stamp> writers;        ///< For each byte.
  ZeroedArray<SectorUse> sectors;
  Stamp last_writer = 0;
};

/// The device's memory. Its addresses lie outside what a host process can map, far apart, and are
/// never used twice.
class GlobalMemory {
 public:
  uint64_t allocate(uint64_t size);
  void free(uint64_t address);
  uint64_t used_bytes() const { return used_bytes_; }

  /// The allocation that holds the whole range, or null.
  Allocation* find(uint64_t address, uint64_t size) {
    const uint64_t slot = (address - kFirstSlot) / kSlotBytes;
    if (slot >= allocations_.size()) return nullptr;
    Allocation& allocation = allocations_[slot];
    const uint64_t offset = address - allocation.address;
    return offset < allocation.size && size <= allocation.size - offset ? &allocation : nullptr;
  }
  /// Says how a range that `find` refuses lies to the nearest allocation.
  std::string describe_stray(uint64_t address, uint64_t size) const;

  /// Like `find`, but throws the error of a driver call.
  Allocation& require(uint64_t address, uint64_t size);
  void upload(uint64_t to, const void* from, uint64_t size);
  /// Uninitialised bytes arrive as 0xFF.
  void download(void* to, uint64_t from, uint64_t size);
  void copy(uint64_t to, uint64_t from, uint64_t size);
  /// Filling with 0xFF makes the bytes uninitialised.
  void fill(uint64_t to, uint8_t value, uint64_t size);

  /// Restarts the stamps well before they would wrap. Call it between launches.
  void recycle_stamps();

  Stamp next_stamp = 1;
  uint64_t last_request = 0;

 private:
  static constexpr uint64_t kFirstSlot = uint64_t{1} << 55;
  static constexpr uint64_t kSlotBytes = uint64_t{1} << 38;
  /// Leaves room on both sides, and no more alignment than a driver promises.
  static constexpr uint64_t kOffsetInSlot = kSlotBytes / 2 + 256;

  std::vector<Allocation> allocations_;
  uint64_t used_bytes_ = 0;
};

}  // namespace cuda_sim

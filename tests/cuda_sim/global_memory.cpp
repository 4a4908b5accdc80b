#include "tests/cuda_sim/global_memory.h"

#include <cstring>

#include "tests/cuda_sim/error.h"

namespace cuda_sim {
namespace {

constexpr uint8_t kPoison = 0xFF;

template <class T>
ZeroedArray<T> zeroed(uint64_t count) {
  ZeroedArray<T> array(static_cast<T*>(std::calloc(count, sizeof(T))));
  if (!array) fail(Status::OutOfMemory, "out of memory on the simulator's host");
  return array;
}

}  // namespace

uint64_t GlobalMemory::allocate(uint64_t size) {
  if (size == 0) fail(Status::InvalidValue, "an allocation of no bytes");
  const uint64_t address = kFirstSlot + allocations_.size() * kSlotBytes + kOffsetInSlot;
  allocations_.push_back({address, size, zeroed<uint8_t>(size), zeroed<uint8_t>(size),
                          zeroed<Stamp>(size), zeroed<SectorUse>(size / kSectorBytes + 1)});
  used_bytes_ += size;
  return address;
}

void GlobalMemory::free(uint64_t address) {
  Allocation& allocation = require(address, 1);
  if (allocation.address != address) {
    fail(Status::InvalidValue, "{:#x} is not the start of an allocation", address);
  }
  used_bytes_ -= allocation.size;
  allocation = {};
}

std::string GlobalMemory::describe_stray(uint64_t address, uint64_t size) const {
  const uint64_t slot = (address - kFirstSlot) / kSlotBytes;
  if (slot >= allocations_.size()) return fmt::format("{:#x} is not a device address", address);
  const Allocation& allocation = allocations_[slot];
  if (allocation.size == 0) return fmt::format("{:#x} has been freed", address);
  return fmt::format("{} bytes at offset {} of an allocation of {}", size,
                     static_cast<int64_t>(address - allocation.address), allocation.size);
}

Allocation& GlobalMemory::require(uint64_t address, uint64_t size) {
  Allocation* allocation = find(address, size);
  if (!allocation) fail(Status::InvalidValue, "out of bounds: {}", describe_stray(address, size));
  return *allocation;
}

void GlobalMemory::upload(uint64_t to, const void* from, uint64_t size) {
  const Allocation& target = require(to, size);
  std::memcpy(&target.data[to - target.address], from, size);
  std::memset(&target.initialised[to - target.address], 1, size);
}

void GlobalMemory::download(void* to, uint64_t from, uint64_t size) {
  const Allocation& source = require(from, size);
  const uint8_t* data = &source.data[from - source.address];
  const uint8_t* initialised = &source.initialised[from - source.address];
  for (uint64_t i = 0; i < size; ++i) {
    static_cast<uint8_t*>(to)[i] = initialised[i] ? data[i] : kPoison;
  }
}

void GlobalMemory::copy(uint64_t to, uint64_t from, uint64_t size) {
  const Allocation& target = require(to, size);
  const Allocation& source = require(from, size);
  to -= target.address;
  from -= source.address;
  std::memmove(&target.data[to], &source.data[from], size);
  std::memmove(&target.initialised[to], &source.initialised[from], size);
}

void GlobalMemory::fill(uint64_t to, uint8_t value, uint64_t size) {
  const Allocation& target = require(to, size);
  std::memset(&target.data[to - target.address], value, size);
  std::memset(&target.initialised[to - target.address], value != kPoison, size);
}

void GlobalMemory::recycle_stamps() {
  if (next_stamp < Stamp{1} << 30) return;
  for (Allocation& allocation : allocations_) {
    if (allocation.last_writer != 0) allocation.writers = zeroed<Stamp>(allocation.size);
    allocation.last_writer = 0;
  }
  next_stamp = 1;
}

}  // namespace cuda_sim

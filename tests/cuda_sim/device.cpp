#include "tests/cuda_sim/device.h"

#include <algorithm>

#include "tests/cuda_sim/error.h"

namespace cuda_sim {
namespace {

// The columns are the members of Device, in order.
// clang-format off
constexpr std::array<Device, 9> kDevices{{
  {"jetson-nano",      "Jetson Nano",      53, 10020, 65,   1,  922, 128, 25.6,  4,   256, 32768,  64, 2048, 32, true, 20},
  {"jetson-tx2",       "Jetson TX2",       62, 10020, 65,   2, 1300, 128, 59.7,  8,   512, 32768,  64, 2048, 32, true, 15},
  {"jetson-xavier-nx", "Jetson Xavier NX", 72, 11040, 74,   6, 1100,  64, 59.7,  8,   512, 65536,  96, 2048, 32, true, 10},
  {"jetson-orin-nano", "Jetson Orin Nano", 87, 12060, 85,   8,  625, 128,   68,  8,  2048, 65536, 164, 1536, 16, true, 10},
  {"gtx-1080ti",       "GTX 1080 Ti",      61, 13000, 90,  28, 1582, 128,  484, 11,  2816, 65536,  96, 2048, 32, false, 4},
  {"titan-x",          "Titan X",          52, 13000, 90,  24, 1076, 128,  336, 12,  3072, 65536,  96, 2048, 32, false, 4},
  {"t4",               "T4",               75, 13000, 90,  40, 1590,  64,  320, 16,  4096, 65536,  64, 1024, 16, false, 4},
  {"a100",             "A100",             80, 13000, 90, 108, 1410,  64, 1555, 40, 40960, 65536, 164, 2048, 32, false, 3},
  {"h100",             "H100",             90, 13000, 90, 132, 1980, 128, 3350, 80, 51200, 65536, 228, 2048, 32, false, 3},
}};
// clang-format on

constexpr int kMaxRegistersPerThread = 255;
constexpr int kRegisterGranule = 256;  ///< A warp's registers come in multiples of this.
constexpr int kWarpGranule = 4;        ///< A block is charged for a multiple of this many warps.

int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

int charged_warps(uint64_t threads) {
  return round_up(static_cast<int>(threads), kWarpSize * kWarpGranule) / kWarpSize;
}

int registers_per_warp(int per_thread) {
  return round_up(per_thread * kWarpSize, kRegisterGranule);
}

std::optional<Extent> declared_threads(const Kernel& kernel) {
  return kernel.required_threads ? kernel.required_threads : kernel.max_threads;
}

int max_threads_per_block(const Device& device, const Kernel& kernel) {
  uint64_t threads = kMaxThreadsPerBlock;
  if (const auto declared = declared_threads(kernel))
    threads = std::min(threads, declared->count());
  if (kernel.max_registers) {
    const uint64_t warps = device.registers_per_block / registers_per_warp(*kernel.max_registers);
    threads = std::min(threads, warps / kWarpGranule * kWarpGranule * kWarpSize);
  }
  return static_cast<int>(threads);
}

bool fits(Extent extent, Extent limit) {
  return extent.count() > 0 && extent.x <= limit.x && extent.y <= limit.y && extent.z <= limit.z;
}

}  // namespace

const Device& find_device(std::string_view setting) {
  std::string known;
  for (const Device& device : kDevices) {
    if (device.setting == setting) return device;
    known += fmt::format("{}, ", device.setting);
  }
  if (setting == "none") fail(Status::NoDevice, "no CUDA-capable device is detected");
  fail(Status::InvalidValue, "ONNXC_CUDA_SIM_DEVICE is '{}'; use {}or none", setting, known);
}

int device_attribute(const Device& device, int attribute) {
  switch (attribute) {
    case 1:                              // MAX_THREADS_PER_BLOCK
    case 2:                              // MAX_BLOCK_DIM_X
    case 3: return kMaxThreadsPerBlock;  // MAX_BLOCK_DIM_Y
    case 4: return kMaxBlockDepth;
    case 5: return kMaxGridWidth;
    case 6:
    case 7: return kMaxGridHeight;
    case 8: return kMaxSharedBytes;
    case 10: return kWarpSize;
    case 12: return device.registers_per_block;
    case 13: return device.megahertz * 1000;
    case 16: return device.sm_count;
    case 17:  // KERNEL_EXEC_TIMEOUT
    case 18: return device.integrated;
    case 38: return device.cache_kibibytes * 1024;
    case 39: return device.threads_per_sm;
    case 41: return 1;  // UNIFIED_ADDRESSING
    case 75: return device.sm / 10;
    case 76: return device.sm % 10;
    case 81: return device.shared_kibibytes_per_sm * 1024;
    case 82: return kRegistersPerSm;
    case 97: return opt_in_shared_bytes(device);
    case 106:  // MAX_BLOCKS_PER_MULTIPROCESSOR came with CUDA 11.
      if (device.driver_version >= 11000) return device.blocks_per_sm;
      break;
    default: break;
  }
  fail(Status::InvalidValue, "the simulated {} has no attribute {}", device.name, attribute);
}

int kernel_attribute(const Device& device, const Kernel& kernel, int attribute) {
  switch (attribute) {
    case 0: return max_threads_per_block(device, kernel);
    case 1: return static_cast<int>(kernel.shared.bytes());
    case 2: return 0;  // CONST_SIZE_BYTES
    case 3: return static_cast<int>(kernel.local.bytes());
    case 4: return registers_per_thread(device, kernel);
    case 5: return kernel.target;  // PTX_VERSION
    case 6: return device.sm;      // BINARY_VERSION
    default: fail(Status::InvalidValue, "simulated kernels have no attribute {}", attribute);
  }
}

int opt_in_shared_bytes(const Device& device) {
  if (device.sm < 70) return kMaxSharedBytes;
  const int reserved_kibibytes = device.sm >= 80 ? 1 : 0;
  return (device.shared_kibibytes_per_sm - reserved_kibibytes) * 1024;
}

void check_launch(const Device& device, const Kernel& kernel, const LaunchShape& shape,
                  uint32_t max_dynamic_shared_bytes) {
  const auto& [grid, block, dynamic_shared_bytes] = shape;
  const auto require = [&](bool holds, Status status, std::string_view reason) {
    if (holds) return;
    fail(status, "kernel {}, grid ({}, {}, {}), block ({}, {}, {}): {}", kernel.name, grid.x,
         grid.y, grid.z, block.x, block.y, block.z, reason);
  };
  require(fits(grid, {kMaxGridWidth, kMaxGridHeight, kMaxGridHeight}), Status::InvalidValue,
          "the grid is empty or beyond (2147483647, 65535, 65535)");
  require(fits(block, {kMaxThreadsPerBlock, kMaxThreadsPerBlock, kMaxBlockDepth}) &&
              block.count() <= kMaxThreadsPerBlock,
          Status::InvalidValue, "the block is empty, deeper than 64 or has over 1024 threads");
  require(!kernel.max_threads || block.count() <= kernel.max_threads->count(), Status::InvalidValue,
          "the block has more threads than .maxntid allows");
  require(!kernel.required_threads || block == *kernel.required_threads, Status::InvalidValue,
          "the block differs from .reqntid");
  require(dynamic_shared_bytes <= max_dynamic_shared_bytes, Status::InvalidValue,
          "the block has too much shared memory");
  require(static_cast<int>(block.count()) <= max_threads_per_block(device, kernel),
          Status::LaunchOutOfResources, "at .maxnreg each, the block has too many registers");
}

int registers_per_thread(const Device& device, const Kernel& kernel) {
  int limit = kernel.max_registers.value_or(kMaxRegistersPerThread);
  if (const auto threads = declared_threads(kernel); threads && !kernel.max_registers) {
    const int per_block = std::min(device.registers_per_block, kRegistersPerSm / kernel.min_blocks);
    const int granules = per_block / charged_warps(threads->count()) / kRegisterGranule;
    limit = std::min(limit, granules * kRegisterGranule / kWarpSize);
  }
  return std::max(1, std::min(limit, kernel.live_registers));
}

int resident_blocks(const Device& device, const Kernel& kernel, const LaunchShape& shape) {
  const int warps = round_up(static_cast<int>(shape.block.count()), kWarpSize) / kWarpSize;
  const int registers = warps * registers_per_warp(registers_per_thread(device, kernel));
  const int shared = std::max<int>(1, kernel.shared.bytes() + shape.dynamic_shared_bytes);
  return std::max(
      1, std::min({device.blocks_per_sm, device.threads_per_sm / (warps * kWarpSize),
                   kRegistersPerSm / registers, device.shared_kibibytes_per_sm * 1024 / shared}));
}

}  // namespace cuda_sim

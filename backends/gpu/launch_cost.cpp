#include "backends/gpu/launch_cost.h"

#include "backends/overlap.h"

namespace onnxc::gpu {
namespace {

// The same on every NVIDIA GPU since Maxwell.
constexpr int64_t kWarpSize = 32;
constexpr int64_t kMostThreadsInBlock = 1024;
constexpr int64_t kMostRegistersOfThread = 255;
constexpr int64_t kRegistersOfCore = 65536;
constexpr int64_t kSchedulersOfCore = 4;

constexpr double kMemoryLatency = 500;  ///< In cycles.
/// A lone warp waits for its own results, so it issues less than once a cycle.
constexpr double kCyclesPerInstructionAlone = 2.2;
constexpr double kCacheBytesPerCycleOfCore = 28;
constexpr double kShareOfPeakBandwidth = 0.8;
constexpr double kLaunchNanoseconds = 2000;

/// Registers are given out 8 to a thread, and to 4 warps at a time.
int64_t registers_of_block(const LaunchCost& launch) {
  return round_up(launch.registers, 8) * kWarpSize *
         round_up(ceil_div(launch.threads, kWarpSize), kSchedulersOfCore);
}

int64_t resident_blocks(const LaunchCost& launch, const Gpu& gpu) {
  const int64_t threads = round_up(launch.threads, kWarpSize);
  // Each scheduler has its own quarter of the registers.
  const int64_t warps = kRegistersOfCore / kSchedulersOfCore /
                        (round_up(launch.registers, 8) * kWarpSize) * kSchedulersOfCore;
  return std::max<int64_t>(
      1, std::min({gpu.blocks_per_core, gpu.threads_per_core / threads, warps * kWarpSize / threads,
                   gpu.shared_bytes_per_core / std::max<int64_t>(launch.shared_bytes, 1)}));
}

double cycles_of(const LaunchCost& launch, const Target& target) {
  const Gpu& gpu = *target.gpu;
  const int64_t blocks_of_core = ceil_div(launch.blocks, target.cores);
  const auto warps = static_cast<double>(blocks_of_core * ceil_div(launch.threads, kWarpSize));
  const double warps_per_cycle = static_cast<double>(gpu.multiply_adds_per_core) / kWarpSize;
  const double issuing =
      warps * overlapped(launch.instructions / warps_per_cycle, launch.memory_instructions);

  // However few the warps, each wave of blocks takes as long as one thread does.
  const double exposed_latency =
      std::max(0.0, kMemoryLatency - launch.instructions_in_wait * kCyclesPerInstructionAlone);
  const double one_thread =
      launch.instructions * kCyclesPerInstructionAlone + launch.waits * exposed_latency;
  const double waves = std::max(
      1.0, static_cast<double>(blocks_of_core) / static_cast<double>(resident_blocks(launch, gpu)));

  const double memory =
      launch.memory_bytes / (kShareOfPeakBandwidth * gpu.gigabytes_per_second / target.gigahertz);
  const double cache =
      launch.cache_bytes / (kCacheBytesPerCycleOfCore *
                            static_cast<double>(std::min<int64_t>(launch.blocks, target.cores)));
  return overlapped(overlapped(issuing, waves * one_thread), overlapped(memory, cache)) +
         kLaunchNanoseconds * target.gigahertz;
}

}  // namespace

bool fits(const LaunchCost& launch, const Target& target) {
  return launch.threads <= kMostThreadsInBlock && launch.registers <= kMostRegistersOfThread &&
         launch.blocks <= INT32_MAX &&
         registers_of_block(launch) <= target.gpu->registers_per_block &&
         launch.shared_bytes <= target.gpu->shared_bytes_per_block;
}

int64_t wanted_resident_blocks(LaunchCost launch, const Target& target) {
  // The guesses leave out the epilogue, for which a small kernel has no registers to spare.
  launch.registers = std::max<int64_t>(launch.registers + 16, 96);
  return std::min(resident_blocks(launch, *target.gpu), ceil_div(launch.blocks, target.cores));
}

double launch_cycles(std::vector<LaunchCost> launches, const Target& target,
                     std::span<const KernelResources> measured) {
  constexpr double kSlowdownBySpills = 2;
  double cycles = 0;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (!measured.empty()) launches[i].registers = std::max(measured[i].registers, 1);
    cycles += cycles_of(launches[i], target) *
              (!measured.empty() && measured[i].spilled_bytes > 0 ? kSlowdownBySpills : 1);
  }
  return cycles;
}

double task_bytes(const Task& task) {
  int64_t bytes = task.result().stored_bytes();
  for (const Port& input : task.body.inputs) bytes += task.body.values[input.value].stored_bytes();
  return static_cast<double>(bytes);
}

}  // namespace onnxc::gpu

#include "backends/gpu/launch_cost.h"

#include <algorithm>
#include <bit>

#include "backends/common/overlap.h"

namespace onnxc::gpu {
namespace {

constexpr double kMemoryLatency = 500;  ///< In cycles.
/// A lone warp waits for its own results, so it issues less than once a cycle.
constexpr double kCyclesPerInstructionAlone = 2.2;
constexpr double kCacheBytesPerCycleOfCore = 28;
constexpr double kShareOfPeakBandwidth = 0.8;
/// The rate that `LaunchCost::memory_instructions` assumes, in bytes for each cycle and thread.
constexpr double kUsualLoadRate = 64.0 / 32;
constexpr double kSlowdownBySpills = 2;
constexpr int64_t kSchedulersOfCore = 4;

/// Warps get their registers 4 at a time, one for each scheduler.
int64_t registers_of_block(const LaunchCost& launch, const Gpu& gpu) {
  return gpu.registers_granted(launch.registers) * gpu.warp_size *
         round_up(ceil_div(launch.threads, gpu.warp_size), kSchedulersOfCore);
}

int64_t resident_blocks(const LaunchCost& launch, const Gpu& gpu) {
  const int64_t threads = round_up(launch.threads, gpu.warp_size);
  const int64_t warps = gpu.registers_per_core / kSchedulersOfCore /
                        (gpu.registers_granted(launch.registers) * gpu.warp_size) *
                        kSchedulersOfCore;
  return std::max<int64_t>(
      1, std::min({gpu.blocks_per_core, gpu.threads_per_core / threads,
                   warps * gpu.warp_size / threads,
                   gpu.shared_bytes_per_core / std::max<int64_t>(launch.shared_bytes, 1)}));
}

/// The cycles that each of a GPU's limits would take by itself.
struct LaunchCycles {
  double arithmetic;    ///< The busiest core issues its instructions.
  double loads;         ///< It issues its loads and stores.
  double dependencies;  ///< In each wave of blocks, a thread waits for its own results.
  double latency;       ///< It also waits for global memory.
  double memory;
  double cache;
  double launch;

  double total() const {
    return overlapped(overlapped(overlapped(arithmetic, loads), dependencies + latency),
                      overlapped(memory, cache)) +
           launch;
  }
};

LaunchCycles cycles_of(const LaunchCost& launch, const Target& target) {
  const Gpu& gpu = *target.gpu;
  const int64_t blocks_of_core = ceil_div(launch.blocks, target.cores);
  const auto threads =
      static_cast<double>(blocks_of_core * round_up(launch.threads, gpu.warp_size));

  // However few the warps, each wave of blocks takes as long as one thread does.
  const double exposed_latency =
      std::max(0.0, kMemoryLatency - launch.instructions_in_wait * kCyclesPerInstructionAlone);
  const double waves = std::max(
      1.0, static_cast<double>(blocks_of_core) / static_cast<double>(resident_blocks(launch, gpu)));

  const auto busy_cores = static_cast<double>(std::min<int64_t>(launch.blocks, target.cores));
  const double bytes_per_cycle =
      kShareOfPeakBandwidth * gpu.gigabytes_per_second / target.gigahertz;
  return {.arithmetic = threads * launch.instructions / gpu.multiply_adds_per_core,
          .loads = threads * launch.memory_instructions * kUsualLoadRate / gpu.load_bytes_per_core,
          .dependencies = waves * launch.instructions * kCyclesPerInstructionAlone,
          .latency = waves * launch.waits * exposed_latency,
          .memory = launch.memory_bytes / bytes_per_cycle,
          .cache = launch.cache_bytes / (kCacheBytesPerCycleOfCore * busy_cores),
          .launch = gpu.launch_microseconds * 1e3 * target.gigahertz};
}

}  // namespace

bool fits(const LaunchCost& launch, const Target& target) {
  const Gpu& gpu = *target.gpu;
  return launch.threads <= gpu.threads_per_block && launch.registers <= gpu.registers_per_thread &&
         launch.blocks <= INT32_MAX && registers_of_block(launch, gpu) <= gpu.registers_per_block &&
         launch.shared_bytes <= gpu.shared_bytes_per_block;
}

int64_t usual_block(const Target& target) {
  const Gpu& gpu = *target.gpu;
  return std::clamp<int64_t>(
      std::min(gpu.threads_per_block, gpu.registers_per_block / gpu.registers_per_thread), 1, 128);
}

int64_t resident_threads(const LaunchCost& launch, const Target& target) {
  return resident_blocks(launch, *target.gpu) * launch.threads;
}

int64_t wanted_resident_blocks(LaunchCost launch, const Target& target) {
  // The guesses leave out the epilogue, for which a small kernel has no registers to spare.
  launch.registers = std::max<int64_t>(launch.registers + 16, 96);
  return std::min(resident_blocks(launch, *target.gpu), ceil_div(launch.blocks, target.cores));
}

double launch_cycles(std::vector<LaunchCost> launches, const Target& target,
                     std::span<const KernelResources> measured) {
  double cycles = 0;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (!measured.empty()) launches[i].registers = std::max(measured[i].registers, 1);
    const bool spills = measured.empty() ? launches[i].may_spill || !fits(launches[i], target)
                                         : measured[i].spilled_bytes > 0;
    cycles += cycles_of(launches[i], target).total() * (spills ? kSlowdownBySpills : 1);
  }
  return cycles;
}

CostTerms cost_terms(const LaunchCost& launch, const Target& target) {
  const LaunchCycles cycles = cycles_of(launch, target);
  CostTerms terms{{"arithmetic", cycles.arithmetic},
                  {"loads", cycles.loads},
                  {"dependencies", cycles.dependencies},
                  {"latency", cycles.latency},
                  {"memory", cycles.memory},
                  {"cache", cycles.cache},
                  {"launch", cycles.launch}};
  for (auto& [name, term] : terms) term /= target.gigahertz * 1e9;
  return terms;
}

double task_bytes(const Task& task) {
  int64_t bytes = task.result().stored_bytes();
  for (const Port& input : task.body.inputs) bytes += task.body.values[input.value].stored_bytes();
  return static_cast<double>(bytes);
}

}  // namespace onnxc::gpu

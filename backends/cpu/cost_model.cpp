#include "backends/cpu/cost_model.h"

#include <algorithm>
#include <utility>

#include "backends/common/kernel_trace.h"
#include "backends/common/overlap.h"

namespace onnxc::cpu {
namespace {

constexpr double kCyclesPerIteration = 0.7;
constexpr double kCyclesPerTile = 12;
constexpr double kCyclesPerStoredVector = 1.5;
/// The sums of bytes are also converted and scaled, and most are packed to bytes again.
constexpr double kCyclesPerRequantizedVector = 3.5;
constexpr double kCyclesPerBlock = 40;
constexpr double kCyclesToStartThreads = 2000;

double instructions_in(const Expr& operation) {
  constexpr double kInstructionsInDivision = 4;
  if (operation.is(Op::Splat)) return 0;
  if (operation.as<Shuffle>() != nullptr) return static_cast<double>(operation.operands().size());
  const bool divides_integers =
      (operation.is(Op::Div) || operation.is(Op::Rem)) && !is_float(operation.element());
  return divides_integers ? kInstructionsInDivision * operation.lanes() : 1;
}

}  // namespace

double cycles_to_reread(const Target& target, double bytes, double bytes_between) {
  // A cache starts to lose lines well before it is full.
  const auto share_lost = [&](int64_t cache_bytes) {
    return std::clamp(bytes_between / static_cast<double>(cache_bytes) - 0.5, 0.0, 1.0);
  };
  return bytes * (share_lost(target.l1_bytes) / kL2Bandwidth +
                  share_lost(target.l2_bytes) * (1 / kOuterCacheBandwidth - 1 / kL2Bandwidth));
}

double tile_cycles(const Microkernel& microkernel, const Tiling& rows, const Tiling& vectors,
                   int64_t k, int64_t unrolled_k) {
  const double storing = byte_size(microkernel.stored_types().a) == 1 ? kCyclesPerRequantizedVector
                                                                      : kCyclesPerStoredVector;
  double cycles = 0;
  for (const TileRun& high : rows.runs()) {
    for (const TileRun& wide : vectors.runs()) {
      const double step = microkernel.cycles_per_k({high.size, wide.size}, unrolled_k) +
                          kCyclesPerIteration / unrolled_k;
      const double tile = k * step + kCyclesPerTile + storing * high.size * wide.size;
      cycles += tile * high.count * wide.count;
    }
  }
  return cycles;
}

double gemm_cycles(const Microkernel& microkernel, const BlockedGemm& gemm, int threads) {
  const Target& target = microkernel.target();
  const auto k = static_cast<double>(gemm.k);
  double computing =
      gemm.lines * tile_cycles(microkernel, gemm.rows, gemm.vectors, gemm.k, gemm.unrolled_k);

  // Weights come from memory once, and again from a cache for each further chunk and tile.
  const int vector_bytes = microkernel.lanes() * byte_size(microkernel.stored_types().b);
  const double panel_bytes = k * gemm.vectors.largest() * vector_bytes;
  const double weight_bytes = k * gemm.vectors.extent().fixed() * vector_bytes;
  const auto fits = [](double bytes, int64_t cache) { return bytes <= 0.6 * cache; };
  const double passes = static_cast<double>(gemm.rows.count().fixed() * gemm.lines);
  double streaming = 0;
  if (!fits(panel_bytes, target.l1_bytes)) streaming += weight_bytes * passes / kL2Bandwidth;

  // From here on the core waits for data, and hides only a part of that.
  double waiting = weight_bytes / kMemoryBandwidth;
  if (!fits(weight_bytes + gemm.chunk_bytes, target.l2_bytes))
    waiting += weight_bytes * (gemm.chunks - 1) / kOuterCacheBandwidth;
  // Fetching into the L2 cache and reading from it take different paths, so they overlap.
  double fetching = 0;
  if (gemm.prefetches) {
    fetching = std::exchange(waiting, 0);
    computing *= 1.01;
  } else if (!fits(weight_bytes, target.l2_bytes)) {
    waiting *= 2.5;  // Little of a long wait for memory is hidden.
  }
  const double input_reads =
      fits(gemm.chunk_bytes + panel_bytes, target.l2_bytes) ? 1 : gemm.vectors.count().fixed();
  waiting += gemm.chunk_bytes * gemm.chunks * input_reads / kOuterCacheBandwidth;

  const double total = overlapped({computing, streaming, fetching}) + kShareOfWaits * waiting;
  return shared_cycles(total, gemm.chunks * gemm.vectors.count().fixed(), threads);
}

double shared_cycles(double cycles, int64_t blocks, int threads) {
  const double block = cycles / blocks + kCyclesPerBlock;
  if (threads == 1 || blocks == 1) return block * blocks;
  // Threads never keep quite in step, so on average one waits for a part of another's last block.
  return block * (ceil_div(blocks, threads) + 0.2) + kCyclesToStartThreads;
}

double count_instructions(const Kernel& kernel) {
  constexpr double kInstructionsInLoop = 2;
  double in_block = -kInstructionsInLoop;  // The first region is no loop.
  for (const KernelTrace::Region& region : KernelTrace(kernel).regions) {
    double in_run = kInstructionsInLoop;
    for (const Expr& operation : region.operations) in_run += instructions_in(operation);
    for (const KernelTrace::Access& access : region.accesses) in_run += access.is_masked ? 3 : 1;
    in_block += region.runs * in_run;
  }
  return in_block * static_cast<double>(element_count(kernel.grid).typical());
}

}  // namespace onnxc::cpu

#include "backends/cpu/cost_model.h"

#include <algorithm>
#include <utility>

#include "backends/common/overlap.h"
#include "backends/cpu/register_tile.h"

namespace onnxc::cpu {
namespace {

constexpr double kCyclesPerIteration = 0.7;
constexpr double kCyclesPerTile = 12;
constexpr double kCyclesPerStoredVector = 1.5;
constexpr double kCyclesPerGroupOfLoads = 6;
constexpr double kCyclesPerBlock = 40;
constexpr double kCyclesToStartThreads = 2000;

double cycles_per_term(const Multiplier& multiplier, int64_t rows, int64_t vectors,
                       int64_t terms_per_iteration) {
  const Target& target = *multiplier.target;
  const double row_loads =
      target.multiplies_by_lane ? 1.0 * multiplier.terms_at_a_time / multiplier.lanes : 1;
  const int64_t instructions = rows * vectors * multiplier.registers_per_vector();
  const double multiplying = std::max<double>(instructions / target.multiply_adds_per_cycle,
                                              target.multiply_add_latency + 0.3);
  // Widening a factor takes a pipe that could have multiplied.
  const auto widenings = [&](ElementType factor, int64_t count) {
    return byte_size(factor) * multiplier.terms_at_a_time < byte_size(multiplier.sum) ? count : 0;
  };
  const double widening =
      (widenings(multiplier.lhs, rows) * row_loads + widenings(multiplier.rhs, vectors)) /
      (2 * target.multiply_adds_per_cycle);
  const double loading = (rows * row_loads + vectors) / target.loads_per_cycle;
  if (!groups_loads(multiplier))
    return overlapped(multiplying + widening, loading) / multiplier.terms_at_a_time;
  const int together = terms_loaded_together(multiplier, {rows, vectors}, terms_per_iteration);
  return multiplying + widening + loading + kCyclesPerGroupOfLoads / std::max(together, 1);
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

double tile_cycles(const Multiplier& multiplier, const Tiling& rows, const Tiling& vectors,
                   int64_t terms, int64_t terms_per_iteration) {
  double cycles = 0;
  for (const TileRun& high : rows.runs()) {
    for (const TileRun& wide : vectors.runs()) {
      const double term = cycles_per_term(multiplier, high.size, wide.size, terms_per_iteration) +
                          kCyclesPerIteration / terms_per_iteration;
      const double tile =
          terms * term + kCyclesPerTile + kCyclesPerStoredVector * high.size * wide.size;
      cycles += tile * high.count * wide.count;
    }
  }
  return cycles;
}

double product_cycles(const Multiplier& multiplier, const TiledProductCost& product, int threads) {
  const Target& target = *multiplier.target;
  const auto terms = static_cast<double>(product.terms);
  double computing = product.lines * tile_cycles(multiplier, product.rows, product.vectors,
                                                 product.terms, product.terms_per_iteration);

  // Weights come from memory once, and again from a cache for each further chunk and tile.
  const int vector_bytes = multiplier.lanes * byte_size(multiplier.rhs);
  const double panel_bytes = terms * product.vectors.largest() * vector_bytes;
  const double weight_bytes = terms * product.vectors.extent() * vector_bytes;
  const auto fits = [](double bytes, int64_t cache) { return bytes <= 0.6 * cache; };
  const double passes = static_cast<double>(product.rows.count() * product.lines);
  double streaming = 0;
  if (!fits(panel_bytes, target.l1_bytes)) streaming += weight_bytes * passes / kL2Bandwidth;

  // These are waits, of which a part is hidden.
  double waiting = weight_bytes / kMemoryBandwidth;
  if (!fits(weight_bytes + product.chunk_bytes, target.l2_bytes))
    waiting += weight_bytes * (product.chunks - 1) / kOuterCacheBandwidth;
  if (product.prefetches) {
    streaming += std::exchange(waiting, 0);
    computing *= 1.01;
  } else if (!fits(weight_bytes, target.l2_bytes)) {
    waiting *= 2.5;  // Little of a long wait for memory is hidden.
  }
  const double input_reads =
      fits(product.chunk_bytes + panel_bytes, target.l2_bytes) ? 1 : product.vectors.count();
  waiting += product.chunk_bytes * product.chunks * input_reads / kOuterCacheBandwidth;

  const double total = overlapped(computing, streaming) + kShareOfWaits * waiting;
  return shared_cycles(total, product.chunks * product.vectors.count(), threads);
}

double shared_cycles(double cycles, int64_t blocks, int threads) {
  const double block = cycles / blocks + kCyclesPerBlock;
  if (threads == 1 || blocks == 1) return block * blocks;
  // Threads never keep quite in step, so on average one waits for a part of another's last block.
  return block * (ceil_div(blocks, threads) + 0.2) + kCyclesToStartThreads;
}

}  // namespace onnxc::cpu

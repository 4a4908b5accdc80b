#pragma once

// Estimates in cycles. They rank the candidates of one task, and the best is the fallback config.

#include "backends/cpu/multiplier.h"
#include "backends/cpu/tiling.h"

namespace onnxc::cpu {

// What one core gets, in bytes per cycle.
constexpr double kL2Bandwidth = 24;
constexpr double kOuterCacheBandwidth = 12;
constexpr double kMemoryBandwidth = 5;

/// The part of a wait for a cache or for memory that a core does not hide behind other work.
constexpr double kShareOfWaits = 0.4;

/// Reading `bytes` again, when `bytes_between` have been touched since the last time.
double cycles_to_reread(const Target& target, double bytes, double bytes_between);

/// Computing every pair of a tile of `rows` and one of `vectors`, with all operands in the L1
/// cache.
double tile_cycles(const Multiplier& multiplier, const Tiling& rows, const Tiling& vectors,
                   int64_t terms, int64_t terms_per_iteration);

/// A matrix product on register tiles. A block multiplies one chunk of rows by one panel of
/// weights; all panels are used on a chunk before the next is begun.
struct TiledProductCost {
  Tiling rows;     ///< One line of row tiles.
  Tiling vectors;  ///< The columns.
  int64_t terms = 1;
  int64_t terms_per_iteration = 1;  ///< Of the innermost loop.
  int64_t lines = 1;                ///< How often `rows` recurs in the whole task.
  int64_t chunks = 1;               ///< In the whole task.
  double chunk_bytes = 0;           ///< The input that one chunk reads.
  bool prefetches = false;
};

double product_cycles(const Multiplier& multiplier, const TiledProductCost& product, int threads);

/// The time that `cycles` of work take when `threads` share them in `blocks` equal parts.
double shared_cycles(double cycles, int64_t blocks, int threads);

}  // namespace onnxc::cpu

#pragma once

// Estimates in cycles. They rank the candidates of one task, and the best is the fallback config.

#include "backends/cpu/microkernel.h"

namespace onnxc::cpu {

// These bandwidths are what one core gets, in bytes per cycle.
constexpr double kL2Bandwidth = 24;
constexpr double kOuterCacheBandwidth = 12;
constexpr double kMemoryBandwidth = 5;

/// A core does not hide this share of its waits for a cache or for memory behind other work.
constexpr double kShareOfWaits = 0.4;

/// Returns the time to read `bytes` again, when `bytes_between` were touched since the last time.
double cycles_to_reread(const Target& target, double bytes, double bytes_between);

/// Returns the time to compute every tile of `rows` by `vectors`, with all operands in the L1
/// cache. Estimates take only tilings of fixed extents.
double tile_cycles(const Microkernel& microkernel, const Tiling& rows, const Tiling& vectors,
                   int64_t k, int64_t unrolled_k);

/// A contraction as the CPU's blocks compute it. A block multiplies one chunk of rows by one panel
/// of B, and all panels are used on a chunk before the next chunk is begun.
struct BlockedGemm {
  Tiling rows;
  Tiling vectors;
  int64_t k = 1;
  int64_t unrolled_k = 1;
  int64_t lines = 1;       ///< How often `rows` recurs in the whole task.
  int64_t chunks = 1;      ///< The number of chunks in the whole task.
  double chunk_bytes = 0;  ///< The bytes of A that one chunk reads.
  bool prefetches = false;
};

double gemm_cycles(const Microkernel& microkernel, const BlockedGemm& gemm, int threads);

/// Returns the time that `cycles` of work take when `threads` share them in `blocks` equal parts.
double shared_cycles(double cycles, int64_t blocks, int threads);

/// Counts roughly how many instructions one launch of `kernel` executes.
double count_instructions(const Kernel& kernel);

}  // namespace onnxc::cpu

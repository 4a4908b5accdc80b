#pragma once

#include <functional>

#include "backends/contraction/contraction_access.h"
#include "ir/weight_limits.h"

namespace onnxc::cpu {

/// Gives A for a row of the tile at `k`, which may be a ramp.
using LoadA = std::function<Expr(int64_t row, const Expr& k)>;
/// Gives a vector of B for the arithmetic's `dot_length` steps from `k` on.
using LoadB = std::function<Expr(int64_t k, int64_t vector)>;

/// The main loop's body for bytes whose weights keep within WeightLimits. The products of a run are
/// added in Int16, and that short sum then goes into an accumulator:
///
///              each pack of a run          once in a run
///     x86      pmaddubsw, paddw            pmaddwd by ones, paddd
///     NEON     smlal                       sadalp
class ShortSumSteps {
 public:
  ShortSumSteps(const Target& target, const WeightLimits& limits)
      : target_(&target), limits_(limits) {}

  const WeightLimits& limits() const { return limits_; }
  int64_t registers_needed(TileShape shape) const;
  /// Returns the cycles for one step along K, with all operands in the L1 cache.
  double cycles_per_k(TileShape shape) const;

  /// Emits `steps` steps along K, from the start of a run.
  void multiply(KernelBuilder& b, Accumulators& accumulators, int64_t steps, const LoadA& load_a,
                const LoadB& load_b) const;

  /// Gives a pack of A for a row of the tile.
  using LoadPack = std::function<Expr(int64_t row, const Expr& tap, const Expr& channels)>;
  /// Emits the excess steps of a tile whose vectors are `columns`.
  void add_excess(const ContractionAccess& operands, Accumulators& accumulators,
                  const Coordinates& batch, const Tile& columns, const LoadPack& load_a) const;

 private:
  bool is_neon() const { return limits_.activations == ElementType::Int8; }
  int packs_in_run() const { return limits_.run() / limits_.pack(); }
  int64_t registers_to_hold_run(TileShape shape) const;
  bool holds_run(TileShape shape) const;
  Expr products(const Expr& a, const Expr& b) const;
  void add_line_by_line(Accumulators& accumulators, int64_t first, int64_t end, const LoadA& load_a,
                        const LoadB& load_b) const;
  void add_pack_by_pack(KernelBuilder& b, Accumulators& accumulators, int64_t first, int64_t end,
                        const LoadA& load_a, const LoadB& load_b) const;

  const Target* target_;
  WeightLimits limits_;
};

}  // namespace onnxc::cpu

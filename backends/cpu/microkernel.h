#pragma once

#include "backends/contraction/contraction_access.h"
#include "backends/cpu/short_sums.h"

namespace onnxc::cpu {

/// Fetches the next panel of B at an even pace during `passes` over the current one, so that memory
/// is read while the core multiplies. With no passes, nothing is fetched.
struct PrefetchPlan {
  Expr pass = 0;
  Extent passes = 0;
  /// This tile counts as so many passes. Only an open number of passes allows more than one.
  int64_t length = 1;
  /// If this is set, its panels are fetched, and not those of the operands that are multiplied.
  const ContractionAccess* source = nullptr;
};

/// The CPU's tile strategy. The accumulators stay in vector registers, and each step along K
/// broadcasts a scalar of A for each row and loads a vector of B for each column of them.
class Microkernel {
 public:
  /// Multiplies Float32 on the target's vectors.
  explicit Microkernel(const Target& target);
  /// Multiplies as suits the task's anchor, a Conv or a MatMul.
  Microkernel(const Task& task, const Target& target);
  /// Multiplies operands that the kernel itself has made, on vectors of at least `least_lanes`.
  Microkernel(const OperandTypes& stored, const Target& target, int least_lanes);

  const Target& target() const { return *target_; }
  const Arithmetic& arithmetic() const { return arithmetic_; }
  const OperandTypes& stored_types() const { return stored_; }
  /// Returns the lanes of an accumulator, which are also the channels in a block.
  int lanes() const { return lanes_; }
  /// Returns how many steps along K a main loop takes at a time: as many as a vector has lanes, or
  /// a run of short sums if that is longer.
  int k_tile() const {
    return short_sums_ ? std::max(lanes_, short_sums_->limits().run()) : lanes_;
  }
  /// Returns what the weights have beyond the limits of the arithmetic.
  const std::optional<Excess>& excess() const { return excess_; }

  /// Returns the shapes worth trying for C of that size: for each width, the tallest that fit.
  /// `piece_limit` is that of the Tiling of open rows.
  std::vector<TileShape> tile_shapes(const Extent& rows, const Extent& vectors,
                                     int64_t piece_limit = Tiling::kLargestPiece) const;
  /// Returns the cycles for one step along K, with all operands in the L1 cache.
  double cycles_per_k(TileShape shape, int64_t unrolled_k) const;

  /// Returns the layout of B with panels of at most `vectors`.
  PanelLayout layout(const Contraction& contraction, int64_t vectors) const;

  /// Computes and stores one tile of C, whose `columns` are a panel of the layout. The main loop
  /// takes `unrolled_k` steps at a time, by default a `k_tile`.
  void compute_tile(const ContractionAccess& operands, const Coordinates& batch, const Tile& rows,
                    const Tile& columns, const PrefetchPlan& plan = {},
                    std::optional<int64_t> unrolled_k = std::nullopt) const;

  // The members below are for templates that write their own main loop.

  Accumulators accumulators(KernelBuilder& b, TileShape shape) const {
    return {b, arithmetic_, shape, lanes_};
  }
  /// Loops over `channels` in tiles of `size`, for each of which `body` takes `taps` steps for
  /// each channel. It flushes the partial sums as often as they need.
  void for_channels(KernelBuilder& b, Accumulators& accumulators, const Extent& channels,
                    int64_t size, int64_t taps, const TileBody& body) const;

  /// Emits `steps` steps along K, unrolled. B must be zero from there to the end of a dot product.
  void multiply(KernelBuilder& b, Accumulators& accumulators, int64_t steps, const LoadA& load_a,
                const LoadB& load_b) const;

  /// Emits the steps that the layout's `excess` has for a tile, which the main loop has left out.
  void add_excess(const ContractionAccess& operands, Accumulators& accumulators,
                  const Coordinates& batch, const Tile& columns,
                  const ShortSumSteps::LoadPack& load_a) const {
    if (short_sums_) short_sums_->add_excess(operands, accumulators, batch, columns, load_a);
  }

  /// Emits the share of `plan` that goes with the `steps` from `k` on.
  static void prefetch(const ContractionAccess& operands, const Coordinates& batch,
                       const Tile& panel, const PrefetchPlan& plan, const Expr& k, int64_t steps);

 private:
  void use_matrix_dots(const Task& task);
  void use_short_sums(const Task& task);
  bool has_matrix_dots() const {
    return arithmetic_.method == Arithmetic::Method::MatrixDotProduct;
  }
  ElementType running_type() const;
  int64_t registers_per_vector() const;
  int64_t registers_needed(TileShape shape) const;
  bool loads_in_halves() const;
  double cycles_with_loads_in_halves(TileShape shape, int64_t unrolled_k) const;
  void multiply_pairs_of_rows(Accumulators& accumulators, int64_t steps, const LoadA& load_a,
                              const LoadB& load_b) const;
  void multiply_by_lane(KernelBuilder& b, Accumulators& accumulators, int64_t steps,
                        int steps_in_register, const LoadA& load_a, const LoadB& load_b) const;

  const Target* target_;
  OperandTypes stored_;
  Arithmetic arithmetic_;
  int lanes_;
  std::optional<ShortSumSteps> short_sums_;
  std::optional<Excess> excess_;
  /// The excess steps add this share to the time of the main loop.
  double share_of_excess_ = 0;
};

}  // namespace onnxc::cpu

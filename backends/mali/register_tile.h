#pragma once

#include <array>

#include "backends/gpu/launch_cost.h"
#include "backends/gpu/thread_sums.h"
#include "backends/gpu/threads.h"

namespace onnxc::mali {

using gpu::kQuad;

/// How the rows and columns of a product are dealt to work-items. A work-item has `rows` by `quads`
/// sums. Work-items are numbered across a panel of `across` tiles, then down it, then panel by
/// panel, so that those that run together share both their inputs and their weights in the caches:
///
///                panel 0     panel 1
///     rows 0-3   [ 0 | 1 ]   [ 6 |  7 ]      the numbers are work-items
///     rows 4-7   [ 2 | 3 ]   [ 8 |  9 ]      rows = 4, across = 2
///     rows 8-11  [ 4 | 5 ]   [10 | 11 ]
struct Tiling {
  int64_t rows;
  int64_t quads;
  int64_t across;
  int64_t threads;  ///< Of a work-group.
  /// The fastest gpu::HalfMath that may be used: 1 multiplies Float16 as it is, and 0 widens it.
  int64_t half_math = 0;
};

/// For a struct that is, or derives from, Tiling.
template <typename Derived>
constexpr std::array<Knob<Derived>, 5> kTilingKnobs{{{&Derived::rows, {"rows", 1, 8}},
                                                     {&Derived::quads, {"quads", 1, 4}},
                                                     {&Derived::across, {"across", 1, 32}},
                                                     {&Derived::threads, {"threads", 1, 256}},
                                                     {&Derived::half_math, {"half_math", 0, 1}}}};

/// The fewest work-items in a work-group that are worth trying.
int64_t smallest_work_group(const Target& target);

/// The tilings worth trying for a product of these types and sizes.
std::vector<Tiling> tilings_for(const gpu::ProductTypes& types, int64_t rows, int64_t column_quads,
                                const Target& target);

/// How a work-item multiplies. Its loops count the points of `steps`, each of `terms_in_step`.
///
/// Float16 is multiplied two quads at a time, as a half8, in runs of a few steps whose sums are
/// then added in Float32. All else is widened to the type of the sums, and goes a quad at a time.
struct TileMath {
  TileMath(const gpu::ProductTypes& types, const Tiling& tiling, Shape steps, int64_t terms_in_step,
           const Target& target);

  bool is_in_halves() const { return arithmetic.method == gpu::Arithmetic::Method::HalfPairs; }
  /// A factor, in the type in which it is multiplied.
  Expr converted(const Expr& factor) const {
    return is_in_halves() ? factor : cast(factor, arithmetic.sum);
  }
  int64_t registers_of_quad() const { return is_in_halves() ? kQuad / 2 : kQuad; }
  /// `steps`, with runs in place of the last axis.
  Shape runs() const;

  gpu::ProductTypes types;
  gpu::Arithmetic arithmetic;
  Shape steps;
  int64_t steps_in_run;
  int quads_in_vector;
  int64_t vectors;  ///< In a row of the tile.
};

/// The work of a product, in the terms that its cost depends on.
struct TileWork {
  int64_t batch = 1;
  int64_t row_tiles = 1;
  int64_t column_quads = 1;
  // Of one work-item.
  double multiply_adds = 0;  ///< Of vectors.
  double input_loads = 0;
  double weight_loads = 0;
  double other_instructions = 0;
  int64_t input_registers = 0;  ///< For the inputs and their addresses, in 32 bits.
  // Of the whole product, in bytes.
  double bytes = 0;  ///< Each byte that is touched, once.
  double input_bytes = 0;
};

gpu::LaunchCost cost_of(const TileWork& work, const Tiling& tiling, const TileMath& math,
                        const Target& target);

/// One work-item's sums, and its place among the others.
class RegisterTile {
 public:
  RegisterTile(KernelBuilder& b, const Tiling& tiling, const TileMath& math, int64_t column_quads,
               Expr panel, Expr place);

  /// Launches a work-item for each tile of each point of `outer`, and emits `body`, which gets that
  /// point and the tile's point in `row_tiles`.
  using Body =
      std::function<void(const Coordinates& outer, const Coordinates& row_tile, RegisterTile&)>;
  static void for_each(KernelBuilder& b, const Tiling& tiling, const TileMath& math,
                       const Shape& outer, const Shape& row_tiles, int64_t column_quads,
                       const Body& body);

  int64_t rows() const { return tiling_.rows; }
  const Expr& panel() const { return panel_; }
  /// Where one of the tile's vectors starts within its panel.
  Expr quad_in_panel(const Expr& vector) const {
    return place_ * tiling_.quads + vector * math_.quads_in_vector;
  }

  /// Emits the loops over the steps.
  void for_steps(const std::function<void(const Coordinates& step)>& body);
  /// Adds `input * weights` to a sum.
  void accumulate(int64_t row, int64_t vector, const Expr& input, const Expr& weights) {
    sums_.add(row * math_.vectors + vector, input, weights);
  }
  /// Computes the sums again in Float32 if a run of Float16 has overflowed.
  void mend_overflows(const std::function<Expr(const Expr& row, const Expr& vector)>& in_float32);

  /// `column_quad` exists; `is_wanted` is false where it stands in for one past the end.
  using Store = std::function<void(int64_t row, const Expr& column_quad, const Expr& sums,
                                   const Expr& is_wanted)>;
  void store(const Store& store);

 private:
  KernelBuilder& b_;
  Tiling tiling_;
  const TileMath& math_;
  int64_t column_quads_;
  Expr panel_;
  Expr place_;
  gpu::ThreadSums sums_;
};

}  // namespace onnxc::mali

#pragma once

#include <array>

#include "backends/gpu/launch_cost.h"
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
};

/// For a struct that is, or derives from, Tiling.
template <typename Derived>
constexpr std::array<Knob<Derived>, 4> kTilingKnobs{{{&Derived::rows, {"rows", 1, 8}},
                                                     {&Derived::quads, {"quads", 1, 4}},
                                                     {&Derived::across, {"across", 1, 32}},
                                                     {&Derived::threads, {"threads", 1, 256}}}};

/// The tilings worth trying for a product of these sizes.
std::vector<Tiling> tilings_for(int64_t rows, int64_t column_quads, const Target& target);

/// The work of a product, in the terms that its cost depends on.
struct TileWork {
  int64_t batch = 1;
  int64_t row_tiles = 1;
  int64_t column_quads = 1;
  // Of one work-item.
  double multiply_adds = 0;  ///< Of quads.
  double input_loads = 0;
  double weight_loads = 0;
  double other_instructions = 0;
  int64_t input_registers = 0;  ///< For the inputs and their addresses, in 32 bits.
  // Of the whole product, in bytes.
  double bytes = 0;  ///< Each byte that is touched, once.
  double input_bytes = 0;
};

gpu::LaunchCost cost_of(const TileWork& work, const Tiling& tiling, const Target& target);

/// One work-item's sums, and its place among the others.
class RegisterTile {
 public:
  RegisterTile(KernelBuilder& b, const Tiling& tiling, int64_t column_quads, Expr panel,
               Expr place);

  /// Launches a work-item for each tile of each point of `outer`, and emits `body`, which gets that
  /// point and the tile's point in `row_tiles`.
  using Body =
      std::function<void(const Coordinates& outer, const Coordinates& row_tile, RegisterTile&)>;
  static void for_each(KernelBuilder& b, const Tiling& tiling, const Shape& outer,
                       const Shape& row_tiles, int64_t column_quads, const Body& body);

  const Expr& panel() const { return panel_; }
  /// Where the tile's quad is within its panel.
  Expr quad_in_panel(int64_t quad) const { return place_ * tiling_.quads + quad; }

  /// Adds `input * weights` to a sum.
  void accumulate(int64_t row, int64_t quad, const Expr& input, const Expr& weights);

  /// `column_quad` exists; `is_wanted` is false where it stands in for one past the end.
  using Store = std::function<void(int64_t row, const Expr& column_quad, const Expr& sums,
                                   const Expr& is_wanted)>;
  void store(const Store& store);

 private:
  KernelBuilder& b_;
  Tiling tiling_;
  int64_t column_quads_;
  Expr panel_;
  Expr place_;
  std::vector<VariableId> sums_;
};

}  // namespace onnxc::mali

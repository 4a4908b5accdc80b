#pragma once

// The tile strategy for GPUs without shared memory of their own, such as Mali. A work-item keeps a
// tile of C in its registers and loads its own operands, and the caches do the sharing.
//
// Work-items are numbered across a panel of B, then down it, then panel by panel, so that those
// that run together share both their rows of A and their columns of B:
//
//                panel 0     panel 1
//     rows 0-3   [ 0 | 1 ]   [ 6 |  7 ]      the numbers are work-items
//     rows 4-7   [ 2 | 3 ]   [ 8 |  9 ]      rows = 4, across = 2
//     rows 8-11  [ 4 | 5 ]   [10 | 11 ]
//
// If `half_math` is 1 and `vectors` is even, Float16 is multiplied two vec4s at a time, as a half8.
// Bytes may go four steps at a time, by dot products. All else is widened to C's type, and goes a
// vec4 at a time. The main loop is in `RegisterTile::accumulate`.

#include <array>

#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/vec4_operands.h"

namespace onnxc::mali {

using gpu::kVec4;

struct RegisterTileKnobs {
  int64_t rows;           ///< The rows of C that one work-item accumulates.
  int64_t vectors;        ///< The vec4s of columns that one work-item accumulates.
  int64_t across;         ///< The work-items across a panel.
  int64_t threads;        ///< The work-items in a work-group.
  int64_t half_math = 0;  ///< The fastest HalfMath that may be used.
};

/// This lists the knobs' names and limits, for RegisterTileKnobs or a struct derived from it.
template <typename Derived>
constexpr std::array<Knob<Derived>, 5> kRegisterTileKnobs{
    {{&Derived::rows, {"rows", 1, 8}},
     {&Derived::vectors, {"vectors", 1, 4}},
     {&Derived::across, {"across", 1, 32}},
     {&Derived::threads, {"threads", 1, 256}},
     {&Derived::half_math, {"half_math", 0, 1}}}};

/// Returns the sizes of work-group that are worth trying.
std::array<int64_t, 2> work_group_sizes(const Target& target);

/// Returns the knobs worth trying for a contraction whose tiles may have up to `most_rows`.
std::vector<RegisterTileKnobs> register_tile_candidates(const Contraction& gemm, int64_t most_rows,
                                                        const Target& target);

/// How a template cuts K for its main loop. `tiles` counts the K tiles along each axis of the taps
/// and along the channels, and `tile` has the extents of one K tile.
struct KLoops {
  Shape tiles;
  FixedShape tile;
};

class RegisterTile {
 public:
  /// `row_tiles` is the grid of tiles along M.
  RegisterTile(const Contraction& gemm, const RegisterTileKnobs& knobs, KLoops k_loops,
               Shape row_tiles, const Target& target);

  /// Returns the launch's Sketch, given the vec4s of A that a work-item loads for each K tile.
  gpu::Sketch sketch(int64_t loads_of_a) const;
  PanelLayout layout_of_b() const;

  /// The tile of C that a work-item is given.
  struct Work {
    Coordinates batch;
    Coordinates row_tile;
    Tile panel;
    Expr first_vector;  ///< Where the tile starts within its panel.
  };
  /// Launches a work-item for each tile, and emits `body` for it.
  void for_each_work_item(KernelBuilder& b, const std::function<void(const Work&)>& body) const;

  /// Takes a step for each lane of the rows' `a`, from step `first` of the current K tile on.
  using Multiply = std::function<void(std::vector<Expr> a, int64_t first)>;
  /// Emits the loop over the channels. Its body gets the number of their tile, loads A, and
  /// multiplies by it.
  using ChannelLoop = std::function<void(const std::function<void(const Expr&, const Multiply&)>&)>;
  /// Emits the main loop, and returns the accumulators. `body` is inside the loops over the taps,
  /// and must emit the loop over the channels, unless it knows that those taps add nothing.
  Accumulators accumulate(
      const ContractionAccess& operands, const Work& work, const OutputTile& output,
      const std::function<void(const Coordinates& taps, const ChannelLoop&)>& body) const;

 private:
  Shape work_items() const;

  const Contraction& gemm_;
  RegisterTileKnobs knobs_;
  KLoops k_loops_;
  Shape row_tiles_;
  const Target& target_;
  Tiling panels_;
  Arithmetic arithmetic_;
};

}  // namespace onnxc::mali

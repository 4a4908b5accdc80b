#pragma once

#include <map>

#include "backends/cpu/likely_sizes.h"
#include "backends/cpu/winograd_plan.h"

namespace onnxc::cpu {

/// Makes a template's class of `Plan`, a WinogradPlan that also has:
///
///     static constexpr std::array kKnobs{...};
///     static constexpr bool kEnlargesWeights;
///     static bool accepts(const Task&);
///     static Microkernel microkernel_for(const Task&, const Target&);
///     // Returns `knobs` with each value worth trying of the knob that only this plan has.
///     static std::vector<WinogradKnobs> with_own_knobs(WinogradKnobs knobs, const WinogradTiles&,
///                                                      int64_t filter_vectors);
template <typename Plan>
class WinogradTemplate {
 public:
  using Knobs = WinogradKnobs;
  static constexpr auto kKnobs = Plan::kKnobs;
  static bool accepts(const Task& task) { return Plan::accepts(task); }

  WinogradTemplate(const Task& task, const Target& target)
      : task_(task), microkernel_(Plan::microkernel_for(task, target)) {}

  std::vector<Knobs> candidates() const {
    const WinogradTiles& least = tiles_for(1, 1);
    const Shape& output = least.output_shape();
    // On a square problem, a tile and its transpose are equally fast.
    const bool is_square = least.down().window() == least.across().window() &&
                           output[2].typical() == output[3].typical();
    std::vector<Knobs> all;
    for (const int64_t height : tile_sides(least.down(), output[2])) {
      for (const int64_t width : tile_sides(least.across(), output[3])) {
        const WinogradTiles& tiles = tiles_for(height, width);
        if (!(is_square && height > width) && tiles.down().outputs() == height &&
            tiles.across().outputs() == width)
          add_candidates(tiles, all);
      }
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    return typical_plan(knobs).cycles(threads);
  }
  /// Returns the mean number of tiles at sizes near those of `likely`, over the number at those.
  double luck(const Knobs& knobs, const Task& likely) const {
    const WinogradTiles& tiles = tiles_for(knobs.height, knobs.width);
    const auto along = [&](const TileAxis& axis, size_t from_end) {
      if (axis.outputs() == 1 || task_.result().type.shape.rbegin()[from_end].is_fixed())
        return 1.0;
      const int64_t outputs = likely.result().type.shape.rbegin()[from_end].fixed();
      const int64_t span = axis.outputs() * axis.window().dilation;
      return (outputs + (span - 1) / 2.0) / round_up(outputs, span);
    };
    return along(tiles.down(), 1) * along(tiles.across(), 0);
  }
  LoweredTask lower(const Knobs& knobs) const { return plan(knobs).lower(); }
  int64_t extra_weight_bytes(const Knobs& knobs) const {
    if (!Plan::kEnlargesWeights) return 0;
    return typical_plan(knobs).weight_bytes() -
           task_.body.type(ConvGeometry(task_).weights).bytes().fixed();
  }

 private:
  /// Returns each side that covers the output in fewer tiles than any smaller side.
  std::vector<int64_t> tile_sides(const TileAxis& axis, const Extent& outputs) const {
    const int64_t extent = ceil_div(ample(outputs), axis.window().dilation);
    const int64_t taps = axis.taps_in_fold();
    if (extent == 1 || taps == 1) return {1};
    const WinogradTiles& least = tiles_for(1, 1);
    std::vector<int64_t> sides;
    // Five integer taps fit Int16 only if they are transformed along just one axis.
    if (&axis == &least.down() && taps == 5 && least.is_exact()) sides.push_back(1);
    for (int64_t side = 2; side <= std::min<int64_t>(extent, 8); ++side)
      if (ceil_div(extent, side) < ceil_div(extent, side - 1)) sides.push_back(side);
    return sides;
  }

  void add_candidates(const WinogradTiles& tiles, std::vector<Knobs>& all) const {
    const int64_t vectors = ceil_div(ConvGeometry(task_).filters, microkernel_.lanes());
    // Each thread has its own scratch, and a run should need under 10 MB beyond weights and arena.
    constexpr double kMostScratchBytes = 2 << 20;
    const int64_t count = ample(tiles.count());
    const Target& target = microkernel_.target();
    // The registers are counted in accumulators, each of which may take several.
    const int64_t registers =
        target.vector_registers * target.lanes(ElementType::Float32) / microkernel_.lanes();
    for (const TileShape shape : microkernel_.tile_shapes(tiles.count(), vectors)) {
      // A tile that leaves many registers idle is tried only if the problem is that small.
      const bool is_full = 3 * shape.size() >= std::min(2 * registers - 6, count * vectors) ||
                           (shape.rows == count && 2 * shape.size() >= registers);
      if (!is_full || shape.vectors > std::max<int64_t>(4, 16 / count)) continue;
      const int64_t row_tiles = ceil_div(count, shape.rows);
      const Knobs sizes{tiles.down().outputs(), tiles.across().outputs(), shape.rows,
                        shape.vectors};
      for (Knobs knobs : Plan::with_own_knobs(sizes, tiles, vectors)) {
        for (const int64_t most : {1, 2, 3, 4, 6, 10, 16}) {
          knobs.chunk_tiles = Chunks(row_tiles, most).size.fixed();
          for (knobs.launches = 1; knobs.launches <= 2; ++knobs.launches)
            if (typical_plan(knobs).scratch_bytes() <= kMostScratchBytes) all.push_back(knobs);
        }
      }
    }
  }

  const WinogradTiles& tiles_for(int64_t height, int64_t width) const {
    return tiles_.try_emplace({height, width}, task_, height, width).first->second;
  }
  Plan plan(const Knobs& knobs) const {
    const WinogradTiles& tiles = tiles_for(knobs.height, knobs.width);
    return {microkernel_, tiles, tiles.count(), knobs};
  }
  Plan typical_plan(const Knobs& knobs) const {
    const WinogradTiles& tiles = tiles_for(knobs.height, knobs.width);
    return {microkernel_, tiles, tiles.count().typical(), knobs};
  }

  const Task& task_;
  Microkernel microkernel_;
  /// The tiles are kept, as working out their matrices for each candidate would take most of a
  /// compile.
  mutable std::map<std::pair<int64_t, int64_t>, WinogradTiles> tiles_;
};

}  // namespace onnxc::cpu

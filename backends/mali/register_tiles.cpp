#include "backends/mali/register_tiles.h"

#include "ir/coordinates.h"

namespace onnxc::mali {
namespace {

constexpr double kSlowdownWithoutSpare = 1.5;

int64_t panel_count(const Tiling& tiling, int64_t column_quads) {
  return ceil_div(column_quads, tiling.quads * tiling.across);
}

}  // namespace

std::vector<Tiling> tilings_for(int64_t rows, int64_t column_quads, const Target& target) {
  // A Midgard grants 64 work-items to any kernel, and later GPUs want a few warps.
  const int64_t fewest_threads = std::max(16, 2 * target.gpu->warp_size);
  std::vector<Tiling> all;
  for (int64_t tile_rows = 1; tile_rows <= std::min<int64_t>(rows, 8); ++tile_rows) {
    for (int64_t quads = 1; quads <= std::min<int64_t>(column_quads, 4); ++quads) {
      for (int64_t across = 1; across <= 16 && (across - 1) * quads < column_quads; across *= 2)
        for (const int64_t threads : {fewest_threads, 4 * fewest_threads})
          all.push_back(
              {tile_rows, quads, across, std::min(threads, target.gpu->threads_per_block)});
    }
  }
  return all;
}

gpu::LaunchCost cost_of(const TileWork& work, const Tiling& tiling, const Target& target) {
  // The sums, one quad of weights, and the loops' counters and pointers.
  gpu::LaunchCost cost{
      .threads = tiling.threads,
      .registers = kQuad * (tiling.rows * tiling.quads + 1) + work.input_registers + 8};
  const int64_t panels = panel_count(tiling, work.column_quads);
  const int64_t items = work.batch * panels * work.row_tiles * tiling.across;
  const auto sums = static_cast<double>(tiling.rows * tiling.quads);
  const double loads = work.input_loads + work.weight_loads;
  cost.blocks = ceil_div(items, tiling.threads);
  cost.instructions = kQuad * work.multiply_adds + work.other_instructions + 40 + 20 * sums;
  cost.memory_instructions = 8 * (loads + 2 * sums);
  // A driver's compiler takes more registers than the least, to have the next weights in flight. On
  // a real T860, tiles of 16 outputs beat those that fill the registers to the brim.
  const int64_t wanted_spare = kQuad * (2 * tiling.quads - 1) + 8;
  if (cost.registers + wanted_spare > target.gpu->registers_per_thread) {
    cost.instructions *= kSlowdownWithoutSpare;
    cost.memory_instructions *= kSlowdownWithoutSpare;
  }
  // A work-item has the loads of one turn of its loop in flight, or about eight.
  cost.waits = 1 + loads / 8;

  // The work-items that a core holds at once share what they load.
  const auto across = static_cast<double>(tiling.across);
  const double down = std::clamp(static_cast<double>(gpu::resident_threads(cost, target)) / across,
                                 1.0, static_cast<double>(work.row_tiles));
  cost.cache_bytes =
      16.0 * static_cast<double>(items) * (work.input_loads / across + work.weight_loads / down);
  const bool inputs_stay_cached =
      2 * work.input_bytes <= static_cast<double>(target.l2_bytes * work.batch);
  cost.memory_bytes =
      work.bytes + (inputs_stay_cached ? 0 : work.input_bytes * static_cast<double>(panels - 1));
  return cost;
}

RegisterTile::RegisterTile(KernelBuilder& b, const Tiling& tiling, int64_t column_quads, Expr panel,
                           Expr place)
    : b_(b),
      tiling_(tiling),
      column_quads_(column_quads),
      panel_(std::move(panel)),
      place_(std::move(place)) {
  for (int64_t i = 0; i < tiling.rows * tiling.quads; ++i)
    sums_.push_back(b.variable("sum", gpu::zeros(kQuad)));
}

void RegisterTile::for_each(KernelBuilder& b, const Tiling& tiling, const Shape& outer,
                            const Shape& row_tiles, int64_t column_quads, const Body& body) {
  Shape items = outer;
  items.push_back(panel_count(tiling, column_quads));
  items.insert(items.end(), row_tiles.begin(), row_tiles.end());
  items.push_back(tiling.across);
  gpu::for_each_thread(b, items, tiling.threads, [&](Coordinates point) {
    for (Expr& coordinate : point) coordinate = b.let("place", coordinate);
    const auto panel = point.begin() + std::ssize(outer);
    RegisterTile tile(b, tiling, column_quads, *panel, point.back());
    body({point.begin(), panel}, {panel + 1, point.end() - 1}, tile);
  });
}

void RegisterTile::accumulate(int64_t row, int64_t quad, const Expr& input, const Expr& weights) {
  const VariableId sum = sums_[row * tiling_.quads + quad];
  b_.assign(sum, mul_add(input, weights, b_.read(sum)));
}

void RegisterTile::store(const Store& store) {
  for (int64_t quad = 0; quad < tiling_.quads; ++quad) {
    const Expr column_quad = panel_ * (tiling_.across * tiling_.quads) + quad_in_panel(quad);
    const Expr stored_quad = b_.let("quad", min(column_quad, column_quads_ - 1));
    for (int64_t row = 0; row < tiling_.rows; ++row)
      store(row, stored_quad, b_.read(sums_[row * tiling_.quads + quad]),
            column_quad < column_quads_);
  }
}

}  // namespace onnxc::mali

#include "backends/gpu/tile_geometry.h"

#include <algorithm>

namespace onnxc::gpu {
namespace {

constexpr int64_t kCellsInBanks = 8;

/// Threads that go through `planes` at once must start each in other banks.
int64_t skew_for(int64_t planes) {
  return planes > 1 ? std::max<int64_t>(kCellsInBanks / planes, 1) : 0;
}

}  // namespace

TileGeometry::TileGeometry(const Product& product, const TileKnobs& wanted, const Target& target)
    : arithmetic(product.types, target, static_cast<HalfMath>(wanted.half_math)),
      has_adjacent_terms(product.has_adjacent_terms),
      words_at_once(on_tensor_cores() && target.gpu->compute_capability >= 80 ? 2 : 1),
      knobs(wanted) {
  const int64_t cells = ceil_div(product.term_quads * kQuad, terms_in_cell());
  const int64_t least_step = on_tensor_cores() ? kCellsInTensorStep : 1;
  knobs.step = round_up(std::min(knobs.step, cells), least_step);
  const auto is_too_large = [&] { return 2 * buffer_bytes() > target.gpu->shared_bytes_per_block; };
  while (knobs.step > least_step && is_too_large()) knobs.step -= least_step;
  for (int64_t* knob : {&knobs.warps_across, &knobs.warps_down, &knobs.quads})
    while (*knob > 1 && is_too_large()) --*knob;

  steps = ceil_div(cells, knobs.step);
  steps_in_split = ceil_div(steps, knobs.splits);
  knobs.splits = ceil_div(steps, steps_in_split);
  buffers = steps_in_split > 1 ? 2 : 1;
  grid = product.batch;
  grid.insert(grid.end(), {knobs.splits, ceil_div(product.rows, rows()),
                           ceil_div(product.column_quads(), quads())});
}

int64_t TileGeometry::cells_side_by_side() const {
  if (!has_adjacent_terms) return 1;
  return on_tensor_cores() ? kCellsInTensorStep : knobs.step;
}

int64_t TileGeometry::left_plane() const {
  return rows() + skew_for(on_tensor_cores() ? kCellsInTensorStep : cells_side_by_side());
}

int64_t TileGeometry::right_plane() const {
  return kQuad * quads() + (on_tensor_cores() ? skew_for(kCellsInTensorStep) : 0);
}

}  // namespace onnxc::gpu

#include "backends/cpu/run_time_panels.h"

#include <utility>

namespace onnxc::cpu {
namespace {

/// Transposes as many vectors as each has lanes. Each round swaps the squares beside the diagonal,
/// of side 1, then 2, 4 and so on, for which every instruction set has a shuffle.
std::vector<Expr> transposed_square(std::vector<Expr> rows) {
  const int lanes = rows.front().lanes();
  for (int side = 1; side < lanes; side *= 2) {
    std::vector<int> upper;
    std::vector<int> lower;
    for (int lane = 0; lane < lanes; ++lane) {
      const bool is_right = (lane & side) != 0;
      upper.push_back(is_right ? lanes + lane - side : lane);
      lower.push_back(is_right ? lanes + lane : lane + side);
    }
    for (int row = 0; row < lanes; ++row) {
      if ((row & side) != 0) continue;
      const std::vector<Expr> pair{rows[row], rows[row + side]};
      rows[row] = shuffle(pair, upper);
      rows[row + side] = shuffle(pair, lower);
    }
  }
  return rows;
}

}  // namespace

void pack_b_at_run_time(ContractionAccess& operands, const Coordinates& batch, bool is_k_major) {
  KernelBuilder& b = operands.builder();
  const PanelLayout& layout = operands.layout();
  const int lanes = layout.lanes;
  const BufferId buffer = b.add_buffer(
      {"panels", ElementType::Float32, layout.matrix_size(), MemorySpace::Scratch, true});
  const auto load = [&](const Expr& k, const Expr& n) {
    return splat(cast(operands.load_b_anywhere(batch, k, n), ElementType::Float32), lanes);
  };
  const auto store = [&](const Tile& panel, const Expr& k, const Expr& vector, const Expr& value) {
    b.store(buffer, ramp(layout.offset(panel, k, vector), lanes), value, k < layout.padded_k());
  };

  const auto copy_rows = [&](const Tile& panel) {
    b.loop("k", layout.padded_k(), [&](const Expr& k) {
      for (int64_t vector = 0; vector < panel.size; ++vector)
        store(panel, k, vector, load(k, ramp((panel.start + vector) * lanes, lanes)));
    });
  };
  const auto copy_squares = [&](const Tile& panel) {
    b.loop("vector", panel.size, [&](const Expr& vector) {
      for_tiles_then_tail(b, "k_tile", layout.padded_k(), lanes, [&](const Tile& steps) {
        std::vector<Expr> square;
        square.reserve(lanes);
        for (int lane = 0; lane < lanes; ++lane)
          square.push_back(load(ramp(steps.start, lanes), (panel.start + vector) * lanes + lane));
        square = transposed_square(std::move(square));
        for (int64_t k = 0; k < steps.size; ++k) store(panel, steps.start + k, vector, square[k]);
      });
    });
  };
  layout.panels.for_tiles(b, is_k_major ? TileBody(copy_squares) : TileBody(copy_rows));
  operands.read_b_from(buffer);
}

}  // namespace onnxc::cpu

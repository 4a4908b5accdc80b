#include "backends/cpu/run_time_panels.h"

#include <utility>

namespace onnxc::cpu {
namespace {

/// Takes as many vectors as each has lanes. A round swaps the squares beside the diagonal, of side
/// 1, then 2, 4 and so on, which every instruction set has a shuffle for.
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

RunTimePanels::RunTimePanels(KernelBuilder& builder, int64_t terms, Tiling vectors, int lanes)
    : b_(builder),
      terms_(terms),
      vectors_(std::move(vectors)),
      lanes_(lanes),
      buffer_(builder.add_buffer({"panels", ElementType::Float32, terms * vectors_.extent() * lanes,
                                  MemorySpace::Scratch, true})) {}

void RunTimePanels::fill(const Source& source) {
  vectors_.for_tiles(b_, [&](const Tile& panel) {
    b_.loop("term", terms_, [&](const Expr& term) {
      for (int64_t vector = 0; vector < panel.size; ++vector)
        b_.store(buffer_, offsets(panel, term, vector),
                 source(term, ramp((panel.start + vector) * lanes_, lanes_)));
    });
  });
}

void RunTimePanels::fill_transposed(const Source& source) {
  vectors_.for_tiles(b_, [&](const Tile& panel) {
    b_.loop("vector", panel.size, [&](const Expr& vector) {
      for_steps(b_, "terms", terms_, lanes_, [&](const Expr& first, int64_t terms) {
        std::vector<Expr> square;
        square.reserve(lanes_);
        for (int lane = 0; lane < lanes_; ++lane)
          square.push_back(
              splat(source(ramp(first, lanes_), (panel.start + vector) * lanes_ + lane), lanes_));
        square = transposed_square(std::move(square));
        for (int64_t term = 0; term < terms; ++term)
          b_.store(buffer_, offsets(panel, first + term, vector), square[term]);
      });
    });
  });
}

Expr RunTimePanels::load(const Tile& panel, const Expr& term, int64_t vector) {
  return b_.load(buffer_, offsets(panel, term, vector));
}

Expr RunTimePanels::offsets(const Tile& panel, const Expr& term, const Expr& vector) const {
  return ramp((panel.start * terms_ + term * panel.size + vector) * lanes_, lanes_);
}

}  // namespace onnxc::cpu

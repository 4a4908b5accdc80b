#include "backends/cpu/register_tile.h"

#include <algorithm>

#include "backends/cpu/tiling.h"

namespace onnxc::cpu {
namespace {

/// Beyond these, a tile's addresses no longer fit the integer registers, and nothing is gained.
constexpr int64_t kMostRows = 14;
constexpr int64_t kMostVectors = 8;

/// The sums, the operands of one side, and those of the other as they pass.
int64_t registers_needed(const Target& target, TileShape shape) {
  const int64_t operands = target.multiplies_by_lane
                               ? shape.rows + std::min<int64_t>(shape.vectors, 2)
                               : std::min(shape.rows, shape.vectors) + 1;
  return shape.rows * shape.vectors + operands;
}

}  // namespace

std::vector<TileShape> tile_shapes(const Target& target, int64_t rows, int64_t vectors) {
  std::vector<TileShape> shapes;
  for (int64_t width = 1; width <= std::min(vectors, kMostVectors); ++width) {
    if (Tiling(vectors, width).largest() != width) continue;
    int64_t found = 0;
    for (int64_t height = std::min(rows, kMostRows); height >= 1 && found < 2; --height) {
      if (Tiling(rows, height).largest() != height ||
          registers_needed(target, {height, width}) > target.vector_registers)
        continue;
      shapes.push_back({height, width});
      ++found;
    }
  }
  return shapes;
}

RegisterTile::RegisterTile(KernelBuilder& builder, const Target& target, TileShape shape)
    : b_(builder),
      shape_(shape),
      lanes_(target.lanes(ElementType::Float32)),
      multiplies_by_lane_(target.multiplies_by_lane) {
  for (int64_t i = 0; i < shape.rows * shape.vectors; ++i)
    sums_.push_back(b_.variable("sum", splat(literal(ElementType::Float32, 0), lanes_)));
}

void RegisterTile::add_products(int64_t terms, const Lhs& lhs, const Rhs& rhs) {
  // One load then serves a row for all the terms.
  std::vector<Expr> row_vectors;
  if (multiplies_by_lane_ && terms == lanes_)
    for (int64_t row = 0; row < shape_.rows; ++row)
      row_vectors.push_back(lhs(row, ramp(0, lanes_)));

  for (int64_t term = 0; term < terms; ++term) {
    add_product(
        [&](int64_t row) {
          return row_vectors.empty() ? lhs(row, term)
                                     : lane_of(row_vectors[row], static_cast<int>(term));
        },
        [&](int64_t vector) { return rhs(term, vector); },
        !row_vectors.empty() || shape_.rows < shape_.vectors);
  }
}

/// One side's operands are held in registers, and each of the other's is used up as it is loaded.
void RegisterTile::add_product(const std::function<Expr(int64_t row)>& lhs,
                               const std::function<Expr(int64_t vector)>& rhs, bool hold_rows) {
  std::vector<Expr> held;
  if (hold_rows) {
    for (int64_t row = 0; row < shape_.rows; ++row) held.push_back(lhs(row));
    for (int64_t vector = 0; vector < shape_.vectors; ++vector) {
      const Expr passing = rhs(vector);
      for (int64_t row = 0; row < shape_.rows; ++row) accumulate(row, vector, held[row], passing);
    }
  } else {
    for (int64_t vector = 0; vector < shape_.vectors; ++vector) held.push_back(rhs(vector));
    for (int64_t row = 0; row < shape_.rows; ++row) {
      const Expr passing = lhs(row);
      for (int64_t vector = 0; vector < shape_.vectors; ++vector)
        accumulate(row, vector, passing, held[vector]);
    }
  }
}

void RegisterTile::accumulate(int64_t row, int64_t vector, const Expr& lhs, const Expr& rhs) {
  if (lhs.constant() == Scalar::from_real(0)) return;
  const VariableId sum = sums_[row * shape_.vectors + vector];
  b_.assign(sum, mul_add(lhs, rhs, b_.read(sum)));
}

void RegisterTile::for_each_sum(
    const std::function<void(int64_t row, int64_t vector, const Expr& sum)>& use) {
  for (int64_t vector = 0; vector < shape_.vectors; ++vector)
    for (int64_t row = 0; row < shape_.rows; ++row)
      use(row, vector, b_.read(sums_[row * shape_.vectors + vector]));
}

}  // namespace onnxc::cpu

#include "backends/cpu/register_tile.h"

#include <algorithm>

#include "backends/common/half_overflow.h"
#include "backends/cpu/tiling.h"

namespace onnxc::cpu {
namespace {

/// Beyond these, a tile's addresses no longer fit the integer registers, and nothing is gained.
constexpr int64_t kMostRows = 14;
constexpr int64_t kMostVectors = 8;

/// The sums, the rows, the right side of `terms` terms, and one without which LLVM may spill.
int64_t registers_to_load(TileShape shape, int terms) {
  return shape.rows * shape.vectors + shape.rows + terms * shape.vectors + 1;
}

/// The registers that LLVM needs beyond the tile's own, or it spills.
int64_t spare_registers(const Multiplier& multiplier, TileShape shape) {
  const Target& target = *multiplier.target;
  // It starts the loads of the next term early, where a tile is very tall or wide.
  if (target.multiplies_by_lane) return shape.rows > 7 || shape.vectors > 4 ? 2 : 0;
  if (target.vector_registers > 16 && std::min(shape.rows, shape.vectors) > 2) return 2;
  // pmaddwd leaves its products in a register of their own, and armv7 widens by way of two.
  const bool widens = multiplier.sum == ElementType::Int32 && target.byte_dot() == ByteDot::None;
  return widens ? multiplier.registers_per_vector() : 0;
}

/// The sums, the operands of one side, and those of the other as they pass.
int64_t registers_needed(const Multiplier& multiplier, TileShape shape) {
  if (groups_loads(multiplier)) return registers_to_load(shape, 1);
  const int64_t operands = multiplier.target->multiplies_by_lane
                               ? shape.rows + std::min<int64_t>(shape.vectors, 2)
                               : std::min(shape.rows, shape.vectors) + 1;
  return shape.rows * shape.vectors * multiplier.registers_per_vector() + operands +
         spare_registers(multiplier, shape);
}

}  // namespace

std::vector<TileShape> tile_shapes(const Multiplier& multiplier, int64_t rows, int64_t vectors) {
  std::vector<TileShape> shapes;
  for (int64_t width = 1; width <= std::min(vectors, kMostVectors); ++width) {
    if (Tiling(vectors, width).largest() != width) continue;
    int64_t found = 0;
    for (int64_t height = std::min(rows, kMostRows); height >= 1 && found < 2; --height) {
      if (Tiling(rows, height).largest() != height ||
          registers_needed(multiplier, {height, width}) > multiplier.target->vector_registers)
        continue;
      shapes.push_back({height, width});
      ++found;
    }
  }
  if (shapes.empty()) shapes.emplace_back();
  return shapes;
}

bool groups_loads(const Multiplier& multiplier) {
  const Target& target = *multiplier.target;
  return !target.overlaps_loads && target.multiplies_by_lane && is_float(multiplier.sum) &&
         multiplier.registers_per_vector() == 1;
}

int terms_loaded_together(const Multiplier& multiplier, TileShape shape, int64_t terms) {
  int together = groups_loads(multiplier) && terms % multiplier.lanes == 0 ? multiplier.lanes : 0;
  while (together > 0 && registers_to_load(shape, together) > multiplier.target->vector_registers)
    together /= 2;
  return together;
}

RegisterTile::RegisterTile(KernelBuilder& builder, const Multiplier& multiplier, TileShape shape)
    : b_(builder), multiplier_(multiplier), shape_(shape), sums_(zeroed_sums(multiplier.sum)) {
  if (multiplier.sum == ElementType::Float16) totals_ = zeroed_sums(ElementType::Float32);
}

std::vector<VariableId> RegisterTile::zeroed_sums(ElementType type) {
  std::vector<VariableId> sums(shape_.rows * shape_.vectors);
  for (VariableId& sum : sums) sum = b_.variable("sum", splat(literal(type, 0), multiplier_.lanes));
  return sums;
}

void RegisterTile::compute(const AllTerms& add_terms) {
  add_terms(*this, 0, 0);
  if (totals_.empty()) return;
  redo_overflowed_sums(b_, totals_, [&](const Expr& number) {
    Multiplier widening = multiplier_;
    widening.sum = ElementType::Float32;
    RegisterTile one(b_, widening, {1, 1});
    add_terms(one, number / shape_.vectors, number % shape_.vectors);
    return b_.read(one.sums_.front());
  });
}

void RegisterTile::for_terms(int64_t extent, int64_t terms_per_item,
                             const std::function<void(const Expr& first, int64_t items)>& body) {
  const int64_t step = multiplier_.lanes;
  if (totals_.empty()) {
    // The cores that load less than a vector in a cycle are the small in-order ones, where a loop's
    // own instructions are not hidden.
    const bool is_short_step = step * terms_per_item <= 4;
    const int64_t unrolled =
        multiplier_.target->loads_per_cycle < 1 && is_short_step && extent >= 4 * step ? 2 : 1;
    return for_steps(b_, "terms", extent, unrolled * step, [&](const Expr& first, int64_t items) {
      for (int64_t done = 0; done < items; done += step)
        body(first + done, std::min(step, items - done));
    });
  }
  const int64_t run = step * ceil_div(kTermsInHalfRun, step * terms_per_item);
  for_steps(b_, "run", extent, run, [&](const Expr& start, int64_t length) {
    for_steps(b_, "terms", length, step,
              [&](const Expr& first, int64_t items) { body(start + first, items); });
    end_run();
  });
}

void RegisterTile::end_run() {
  for (size_t i = 0; i < sums_.size(); ++i) {
    const Expr total = b_.read(totals_[i]);
    b_.assign(totals_[i], total + cast(b_.read(sums_[i]), ElementType::Float32),
              Update::AddProduct);
    b_.assign(sums_[i], literal(ElementType::Float16, 0));
  }
}

void RegisterTile::add_products(int64_t terms, const Lhs& lhs, const Rhs& rhs) {
  if (const int together = terms_loaded_together(multiplier_, shape_, terms); together > 0)
    return add_products_after_loads(terms, together, lhs, rhs);

  const int at_a_time = multiplier_.terms_at_a_time;
  const Target& target = *multiplier_.target;
  // One load then serves a row for as many terms as a register holds.
  const int in_register =
      std::min<int>(multiplier_.lanes,
                    target.lanes(at_a_time == 1 && is_float(multiplier_.sum) ? multiplier_.sum
                                                                             : multiplier_.lhs));
  const bool by_lane = target.multiplies_by_lane && terms % in_register == 0;

  std::vector<Expr> row_vectors;
  for (int term = 0; term < terms; term += at_a_time) {
    if (by_lane && term % in_register == 0) row_vectors = load_rows(lhs, ramp(term, in_register));
    add_product(
        [&](int64_t row) {
          return by_lane ? slice(row_vectors[row], term % in_register, at_a_time)
                         : lhs(row, ramp(term, at_a_time));
        },
        [&](int64_t vector) { return rhs(term, vector); }, by_lane || shape_.rows < shape_.vectors);
  }
}

void RegisterTile::add_products_after_loads(int64_t terms, int together, const Lhs& lhs,
                                            const Rhs& rhs) {
  const int lanes = multiplier_.lanes;
  std::vector<Expr> rows;
  for (int first = 0; first < terms; first += together) {
    if (first % lanes == 0) rows = load_rows(lhs, ramp(first, lanes));
    std::vector<Expr> columns;
    for (int term = 0; term < together; ++term)
      for (int64_t vector = 0; vector < shape_.vectors; ++vector)
        columns.push_back(rhs(first + term, vector));
    b_.fence();
    for (int term = 0; term < together; ++term)
      add_product([&](int64_t row) { return slice(rows[row], first % lanes + term, 1); },
                  [&](int64_t vector) { return columns[term * shape_.vectors + vector]; },
                  /*hold_rows=*/true);
    b_.fence();
  }
}

/// A vector of `terms` for each row.
std::vector<Expr> RegisterTile::load_rows(const Lhs& lhs, const Expr& terms) const {
  std::vector<Expr> rows;
  for (int64_t row = 0; row < shape_.rows; ++row) {
    const Expr loaded = lhs(row, terms);
    const bool is_zero = loaded.constant().has_value();
    rows.push_back(is_float(multiplier_.sum) && !is_zero ? cast(loaded, multiplier_.sum) : loaded);
  }
  return rows;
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
  if (lhs.constant() == Scalar::from_float(0)) return;
  const VariableId sum = sums_[row * shape_.vectors + vector];
  b_.assign(sum, multiplier_.multiply_add(lhs, rhs, b_.read(sum)), Update::AddProduct);
}

void RegisterTile::for_each_sum(
    const std::function<void(int64_t row, int64_t vector, const Expr& sum)>& use) {
  const std::vector<VariableId>& results = totals_.empty() ? sums_ : totals_;
  for (int64_t vector = 0; vector < shape_.vectors; ++vector)
    for (int64_t row = 0; row < shape_.rows; ++row)
      use(row, vector, b_.read(results[row * shape_.vectors + vector]));
}

}  // namespace onnxc::cpu

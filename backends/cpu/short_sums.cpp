#include "backends/cpu/short_sums.h"

#include <algorithm>
#include <map>
#include <optional>

#include "backends/common/overlap.h"

namespace onnxc::cpu {
namespace {

using enum ElementType;

/// One side of a tile is held in registers, and the other is used up a line at a time as it is
/// loaded. A line is a row or a vector.
struct Sides {
  Sides(TileShape shape, bool holds_rows)
      : holds_rows(holds_rows),
        held(holds_rows ? shape.rows : shape.vectors),
        passing(holds_rows ? shape.vectors : shape.rows) {}

  /// Puts what belongs to a held line and to a passing one in the order of A and B.
  template <typename T>
  std::pair<T, T> ordered(const T& of_held, const T& of_passing) const {
    return holds_rows ? std::pair(of_held, of_passing) : std::pair(of_passing, of_held);
  }

  bool holds_rows;
  int64_t held;
  int64_t passing;
};

/// NEON holds B, since it must repeat a pack of A by an instruction, and loads several at once.
Sides sides_of(TileShape shape, bool is_neon) {
  return {shape, !is_neon && shape.rows < shape.vectors};
}

void add_short_sum(Accumulators& accumulators, int64_t row, int64_t vector, const Expr& sum) {
  const Expr ones = splat(literal(Int16, 1), sum.lanes());
  accumulators.advance(row, vector, dot_add(sum, ones, accumulators.read(row, vector)));
}

}  // namespace

/// Counts the accumulators, a whole run of the held side, and a passing line with its short sums.
int64_t ShortSumSteps::registers_to_hold_run(TileShape shape) const {
  const int64_t held = sides_of(shape, is_neon()).held;
  if (is_neon()) {
    // To hide an in-order core's latencies, LLVM works on several rows at once.
    const int64_t spare = !target_->overlaps_loads && target_->vector_registers > 16 ? 8 : 0;
    return 2 * shape.size() + held * (packs_in_run() + 2) + 3 + spare;
  }
  return shape.size() + held * packs_in_run() + (packs_in_run() == 1 ? 3 : held + 2);
}

bool ShortSumSteps::holds_run(TileShape shape) const {
  return packs_in_run() <= 2 || registers_to_hold_run(shape) <= target_->vector_registers;
}

/// If a run is too long to hold, the short sums take the registers, and LLVM leaves the
/// accumulators on the stack.
int64_t ShortSumSteps::registers_needed(TileShape shape) const {
  return holds_run(shape) ? registers_to_hold_run(shape)
                          : shape.size() + sides_of(shape, is_neon()).held + 2;
}

double ShortSumSteps::cycles_per_k(TileShape shape) const {
  const Target& target = *target_;
  const auto rows = static_cast<double>(shape.rows);
  const auto size = static_cast<double>(shape.size());
  const auto packs = static_cast<double>(packs_in_run());
  const double loads_of_b = packs * static_cast<double>(shape.vectors);
  if (is_neon()) {
    // A vector fills two registers, and each pack of A takes a `dup`.
    const double multiplying = 2 * size * packs;
    const double all = multiplying + 2 * size + rows * packs;
    const double loading =
        (loads_of_b + rows * ceil_div(limits_.run(), 8)) / target.loads_per_cycle;
    if (!target.overlaps_loads) return (all + loading) / limits_.run();
    // The larger cores have two pipes, of which one or both multiply.
    return overlapped({multiplying / target.multiply_adds_per_cycle, all / 2, loading}) /
           limits_.run();
  }
  // Additions have pipes of their own, but cores often send them to those that multiply.
  constexpr double kInstructionsPerMultiply = 1.45;
  const double computing =
      size * (2 * packs + 1) / (kInstructionsPerMultiply * target.multiply_adds_per_cycle);
  const double on_stack = holds_run(shape) ? 0 : 2 * size;
  const double loading = (loads_of_b + rows * packs + on_stack) / target.loads_per_cycle;
  return overlapped({computing, loading}) / limits_.run();
}

/// Returns two lanes of Int16 for each column.
Expr ShortSumSteps::products(const Expr& a, const Expr& b) const {
  if (!is_neon()) return pair_sums(a, b);
  std::vector<int> repeated(b.lanes());
  // A pack that is a slice of a load is repeated straight from that.
  const auto* picks = a.as<Shuffle>();
  for (int lane = 0; lane < b.lanes(); ++lane)
    repeated[lane] = picks != nullptr ? picks->lanes[lane % a.lanes()] : lane % a.lanes();
  const std::vector<Expr> sources = picks != nullptr ? a.operands() : std::vector{a};
  return cast(shuffle(sources, std::move(repeated)), Int16) * cast(b, Int16);
}

void ShortSumSteps::multiply(KernelBuilder& b, Accumulators& accumulators, int64_t steps,
                             const LoadA& load_a, const LoadB& load_b) const {
  const int pack = limits_.pack();
  // NEON loads a row's A for several packs at once.
  const int loaded = is_neon() && steps % limits_.lanes == 0 ? limits_.lanes : pack;
  std::map<std::pair<int64_t, int64_t>, Expr> known;
  const auto pack_of_a = [&](int64_t row, const Expr& step) {
    const int64_t k = step.bounds().min;
    const std::pair key(row, k / loaded);
    if (!known.contains(key)) known.emplace(key, load_a(row, ramp(k / loaded * loaded, loaded)));
    return slice(known.at(key), static_cast<int>(k % loaded), pack);
  };
  for (int64_t first = 0; first < steps; first += limits_.run()) {
    const int64_t end = std::min(steps, first + limits_.run());
    if (holds_run(accumulators.shape())) {
      add_line_by_line(accumulators, first, end, pack_of_a, load_b);
    } else {
      add_pack_by_pack(b, accumulators, first, end, pack_of_a, load_b);
    }
  }
}

/// Finishes the short sums of one passing line before it begins the next line's.
void ShortSumSteps::add_line_by_line(Accumulators& accumulators, int64_t first, int64_t end,
                                     const LoadA& load_a, const LoadB& load_b) const {
  const Sides sides = sides_of(accumulators.shape(), is_neon());
  const auto load = [&](bool is_row, int64_t line, int64_t k) {
    return is_row ? load_a(line, k) : load_b(k, line);
  };
  std::vector<Expr> held;
  for (int64_t k = first; k < end; k += limits_.pack())
    for (int64_t line = 0; line < sides.held; ++line)
      held.push_back(load(sides.holds_rows, line, k));

  for (int64_t line = 0; line < sides.passing; ++line) {
    std::vector<std::optional<Expr>> sums(sides.held);
    auto next_held = held.begin();
    for (int64_t k = first; k < end; k += limits_.pack()) {
      const Expr passing = load(!sides.holds_rows, line, k);
      for (std::optional<Expr>& sum : sums) {
        const auto [of_a, of_b] = sides.ordered(*next_held++, passing);
        // An operand that is known to lie in the padding is a literal zero.
        if (of_a.constant() != Scalar())
          sum = sum ? *sum + products(of_a, of_b) : products(of_a, of_b);
      }
    }
    for (int64_t other = 0; other < sides.held; ++other) {
      const auto [row, vector] = sides.ordered(other, line);
      if (sums[other]) add_short_sum(accumulators, row, vector, *sums[other]);
    }
  }
}

/// Keeps a short sum for each accumulator, and so holds only a pack of one side at a time.
void ShortSumSteps::add_pack_by_pack(KernelBuilder& b, Accumulators& accumulators, int64_t first,
                                     int64_t end, const LoadA& load_a, const LoadB& load_b) const {
  const Sides sides = sides_of(accumulators.shape(), is_neon());
  const auto load = [&](bool is_row, int64_t line, int64_t k) {
    return is_row ? load_a(line, k) : load_b(k, line);
  };
  std::map<std::pair<int64_t, int64_t>, VariableId> sums;
  for (int64_t k = first; k < end; k += limits_.pack()) {
    std::vector<Expr> held;
    held.reserve(sides.held);
    for (int64_t line = 0; line < sides.held; ++line)
      held.push_back(load(sides.holds_rows, line, k));
    for (int64_t line = 0; line < sides.passing; ++line) {
      const Expr passing = load(!sides.holds_rows, line, k);
      for (int64_t other = 0; other < sides.held; ++other) {
        const auto [of_a, of_b] = sides.ordered(held[other], passing);
        if (of_a.constant() == Scalar()) continue;
        const auto [sum, is_new] = sums.try_emplace(sides.ordered(other, line));
        if (is_new) {
          sum->second = b.variable("short_sum", products(of_a, of_b));
        } else {
          b.assign(sum->second, b.read(sum->second) + products(of_a, of_b));
        }
      }
    }
  }
  for (const auto& [place, sum] : sums)
    add_short_sum(accumulators, place.first, place.second, b.read(sum));
}

void ShortSumSteps::add_excess(const ContractionAccess& operands, Accumulators& accumulators,
                               const Coordinates& batch, const Tile& columns,
                               const LoadPack& load_a) const {
  for (int64_t vector = 0; vector < columns.size; ++vector)
    operands.for_excess_steps(
        batch, columns.start + vector, [&](const Expr& tap, const Expr& channels, const Expr& b) {
          for (int64_t row = 0; row < accumulators.shape().rows; ++row)
            add_short_sum(accumulators, row, vector, products(load_a(row, tap, channels), b));
        });
}

}  // namespace onnxc::cpu

#include "backends/cpu/microkernel.h"

#include <algorithm>

#include "backends/common/anchor.h"
#include "backends/common/lanes.h"
#include "backends/common/overlap.h"

namespace onnxc::cpu {
namespace {

/// Beyond these, a tile's addresses no longer fit the integer registers, and nothing is gained.
constexpr int64_t kMostRows = 14;
constexpr int64_t kMostVectors = 8;
constexpr int64_t kCacheLineBytes = 64;

/// Returns whether `size` as a limit gives other tiles than a smaller limit does.
bool has_tile_of(const Extent& extent, int64_t size) {
  return extent.is_open() || Tiling(extent, size).largest() == size;
}

}  // namespace

Microkernel::Microkernel(const Target& target)
    : target_(&target), lanes_(target.lanes(ElementType::Float32)) {}

Microkernel::Microkernel(const Task& task, const Target& target) : Microkernel(target) {
  stored_ = operand_types(task);
  if (task.anchor()->is<MatMul>()) {
    arithmetic_ = Arithmetic::fastest(stored_, target, HalfMath::Native);
    // A whole register of 16-bit weights serves two registers of accumulators.
    if (arithmetic_.dot_length() == 1) lanes_ = target.lanes(arithmetic_.types.b);
    // As in a convolution, one load of a row of bytes then serves two dot products.
    if (arithmetic_.dot_length() > 1 && target.multiplies_by_lane) lanes_ *= 2;
  } else if (has_blocked_anchor(task)) {
    lanes_ = task.body.values[task.anchor()->output()].layout.channel_block;
    // A convolution's partial sum is at least one block of channels under the whole window.
    const bool is_short = lanes_ * tap_count(window_of(task)) <= 8 * longest_partial_sum(target);
    arithmetic_ =
        Arithmetic::fastest(stored_, target, is_short ? HalfMath::Native : HalfMath::Widened);
  } else {
    arithmetic_ = Arithmetic::widened_to(stored_.c);
    return;
  }
  use_matrix_dots(task);
  use_short_sums(task);
}

/// Changes from `sdot` to `smmla`, unless K is too short to fill that, as in a first layer.
void Microkernel::use_matrix_dots(const Task& task) {
  if (arithmetic_.method != Arithmetic::Method::DotProduct || !target_->has("i8mm")) return;
  const Arithmetic matrix{Arithmetic::Method::MatrixDotProduct, arithmetic_.types};
  if (lanes_ % matrix.dot_length() == 0 &&
      as_contraction(task).channels.typical() >= matrix.dot_length())
    arithmetic_ = matrix;
}

/// Changes to short sums if the anchor's weights are proven to allow them.
void Microkernel::use_short_sums(const Task& task) {
  const Node& anchor = *task.anchor();
  const ShortSums proof = short_sums_of(anchor);
  const std::optional<WeightLimits> limits = proven_limits(proof, *target_);
  if (!limits || stored_.a != limits->activations || (anchor.is<Conv>() && lanes_ != limits->lanes))
    return;
  arithmetic_ = {Arithmetic::Method::ShortSums, stored_};
  lanes_ = limits->lanes;
  short_sums_.emplace(*target_, *limits);
  if (proof.excess_steps == 0) return;
  excess_ = {*limits, proof.excess_steps};
  const auto excess_weights = static_cast<double>(proof.excess_steps * lanes_ * limits->pack());
  share_of_excess_ = kCostOfExcessStep / limits->cost() * excess_weights /
                     static_cast<double>(task.body.type(anchor.inputs[1]).size().fixed());
}

Microkernel::Microkernel(const OperandTypes& stored, const Target& target, int least_lanes)
    : Microkernel(target) {
  stored_ = stored;
  arithmetic_ = Arithmetic::fastest(stored_, target, HalfMath::Native);
  lanes_ = std::max(target.lanes(arithmetic_.types.b) / arithmetic_.dot_length(), least_lanes);
}

/// Returns the type to which the main loop adds its products.
ElementType Microkernel::running_type() const {
  return arithmetic_.has_partial_sums() ? ElementType::Float16 : arithmetic_.types.c;
}

int64_t Microkernel::registers_per_vector() const {
  return ceil_div(int64_t{lanes_} * byte_size(running_type()), target_->vector_bytes);
}

/// Returns the vector registers that a tile needs for its accumulators and operands.
int64_t Microkernel::registers_needed(TileShape shape) const {
  if (short_sums_) return short_sums_->registers_needed(shape);
  // Each pair of rows holds its A, and a vector of B fills twice the registers of one of C.
  if (has_matrix_dots())
    return ceil_div(shape.rows, 2) * (2 * shape.vectors * registers_per_vector() + 1) + 3;
  // The next step's B is on its way while this step's is in use.
  if (loads_in_halves())
    return shape.size() + shape.rows + 2 * std::max<int64_t>(shape.vectors, 3) + 1;
  const int64_t accumulators = shape.size() * registers_per_vector();
  if (target_->multiplies_by_lane) {
    // In a very tall or wide tile, LLVM starts the next step's loads early.
    const int64_t spare = shape.rows > 7 || shape.vectors > 4 ? 2 : 0;
    // For a dot product, a vector of B is as wide as one of C.
    const int64_t of_b = arithmetic_.dot_length() > 1 ? registers_per_vector() : 1;
    return accumulators + shape.rows + std::min<int64_t>(shape.vectors, 2) * of_b + spare;
  }
  const int64_t held = std::min(shape.rows, shape.vectors);
  if (target_->vector_registers > 16 && held > 2) return accumulators + held + 3;
  // pmaddwd leaves its products in a register of their own, and armv7 widens by way of two.
  const bool widens = stored_.c == ElementType::Int32 && target_->byte_dot() == ByteDot::None;
  return accumulators + held + 1 + (widens ? registers_per_vector() : 0);
}

/// The small in-order cores load half a vector in a cycle. See backends/llvm/split_loads.h.
bool Microkernel::loads_in_halves() const {
  return target_->loads_per_cycle < 1 && target_->multiplies_by_lane &&
         stored_.a == ElementType::Float32 && stored_.b == ElementType::Float32;
}

double Microkernel::cycles_with_loads_in_halves(TileShape shape, int64_t unrolled_k) const {
  constexpr double kCyclesPerWholeLoad = 2;
  constexpr double kCyclesToFirstProduct = 5;
  const double beats = shape.size() / 3.0;
  const double loads = shape.vectors + 1.0 * shape.rows / lanes_;
  const double multiplying =
      shape.size() + (target_->overlaps_loads ? 0 : std::min(beats, 2 * loads));
  // No earlier product hides the loads for a loop's first step.
  const double starting =
      kCyclesToFirstProduct + kCyclesPerWholeLoad * (shape.vectors + shape.rows / 2.0);
  return std::max<double>(multiplying, target_->multiply_add_latency) +
         kCyclesPerWholeLoad * std::max(loads - beats, 0.0) + starting / unrolled_k;
}

std::vector<TileShape> Microkernel::tile_shapes(const Extent& rows, const Extent& vectors,
                                                int64_t piece_limit) const {
  std::vector<TileShape> shapes;
  for (int64_t width = 1; width <= std::min(vectors.bounds().max, kMostVectors); ++width) {
    if (!has_tile_of(vectors, width)) continue;
    int64_t found = 0;
    for (int64_t height = std::min(rows.bounds().max, kMostRows); height >= 1 && found < 2;
         --height) {
      if (!has_tile_of(rows, height) ||
          registers_needed({height, width}) > target_->vector_registers)
        continue;
      shapes.push_back({height, width});
      ++found;
    }
  }
  // If the tail of open rows goes in short pieces, those need a wide tile for enough accumulators.
  const auto is_tall = [&](TileShape shape) { return 2 * shape.rows > 3 * piece_limit; };
  if (rows.is_open() && !std::ranges::all_of(shapes, is_tall)) std::erase_if(shapes, is_tall);
  if (shapes.empty()) shapes.emplace_back();
  return shapes;
}

double Microkernel::cycles_per_k(TileShape shape, int64_t unrolled_k) const {
  if (loads_in_halves()) return cycles_with_loads_in_halves(shape, unrolled_k);
  if (short_sums_) return (1 + share_of_excess_) * short_sums_->cycles_per_k(shape);
  const Target& target = *target_;
  const int dot_length = arithmetic_.dot_length();
  if (has_matrix_dots()) {
    const int64_t pairs = ceil_div(shape.rows, 2);
    const int64_t of_b = 2 * shape.vectors * registers_per_vector();
    // Joining two rows of A takes a pipe that could have multiplied.
    const double multiplying = std::max<double>(pairs * (of_b + 1) / target.multiply_adds_per_cycle,
                                                target.multiply_add_latency);
    return overlapped({multiplying, (shape.rows + of_b) / target.loads_per_cycle}) / dot_length;
  }
  const double loads_of_a =
      shape.rows * (target.multiplies_by_lane ? 1.0 * dot_length / lanes_ : 1);
  // The addition that follows each pmaddwd sometimes takes a pipe that could have multiplied.
  const double adding = dot_length == 2 && target.byte_dot() == ByteDot::None ? 1.15 : 1;
  const double multiplying = std::max<double>(
      adding * shape.size() * registers_per_vector() / target.multiply_adds_per_cycle,
      target.multiply_add_latency + 0.3);
  // Widening an operand takes a pipe that could have multiplied.
  const auto widens = [&](ElementType stored) {
    return byte_size(stored) * dot_length < byte_size(running_type());
  };
  const double widening =
      ((widens(stored_.a) ? loads_of_a : 0) + (widens(stored_.b) ? shape.vectors : 0)) /
      (2 * target.multiply_adds_per_cycle);
  const double loading = (loads_of_a + shape.vectors) / target.loads_per_cycle;
  if (!target.overlaps_loads && target.multiplies_by_lane && is_float(stored_.c))
    return multiplying + widening + loading;
  return overlapped({multiplying + widening, loading}) / dot_length;
}

PanelLayout Microkernel::layout(const Contraction& contraction, int64_t vectors) const {
  return {.k_order = Mapping::row_major(contraction.k_shape(contraction.channels)),
          .panels = Tiling::of_vectors(contraction.n, lanes_, vectors),
          .lanes = lanes_,
          .interleave = arithmetic_.dot_length(),
          .excess = excess_};
}

void Microkernel::compute_tile(const ContractionAccess& operands, const Coordinates& batch,
                               const Tile& rows, const Tile& columns, const PrefetchPlan& plan,
                               std::optional<int64_t> unrolled_k) const {
  KernelBuilder& b = operands.builder();
  Accumulators tile = accumulators(b, {rows.size, columns.size});
  const Extent& channels = operands.contraction().channels;
  for_channels(b, tile, channels, unrolled_k.value_or(k_tile()), 1, [&](const Tile& steps) {
    prefetch(operands, batch, columns, plan, steps.start, steps.size);
    multiply(
        b, tile, steps.size,
        [&](int64_t row, const Expr& k) {
          return operands.load_a(batch, rows.start + row, 0, steps.start + k);
        },
        [&](int64_t k, int64_t vector) {
          return operands.load_b(batch, columns, steps.start + k, vector);
        });
  });
  add_excess(operands, tile, batch, columns, [&](int64_t row, const Expr&, const Expr& k) {
    return operands.load_a(batch, rows.start + row, 0, k);
  });
  const OutputTile output = OutputTile::at(batch, rows.start, columns.start);
  operands.redo_overflows(tile, output);
  operands.store(tile, output);
}

void Microkernel::for_channels(KernelBuilder& b, Accumulators& accumulators, const Extent& channels,
                               int64_t size, int64_t taps, const TileBody& body) const {
  // The tail of an open K goes a step at a time, so that it reads nothing past the end of B.
  const int64_t step = arithmetic_.dot_length();
  if (arithmetic_.has_partial_sums()) {
    const int64_t in_partial_sum = size * ceil_div(longest_partial_sum(*target_), size * taps);
    return for_tiles_then_steps(
        b, "partial_sum", channels, in_partial_sum, step, [&](const Tile& outer) {
          for_tiles_then_tail(b, "k_tile", outer.size, size, [&](const Tile& inner) {
            body({inner.number, outer.start + inner.start, inner.size});
          });
          accumulators.flush_partial_sums();
        });
  }
  // The cores that load less than a vector in a cycle are the small in-order ones. They do not hide
  // a loop's own instructions, so a short body is repeated.
  const bool is_short =
      target_->loads_per_cycle < 1 && size * taps <= 4 && channels.typical() >= 4 * size;
  const int64_t repeats = !is_short                                              ? 1
                          : loads_in_halves() && channels.typical() >= 16 * size ? 4
                                                                                 : 2;
  for_tiles_then_steps(b, "k_tile", channels, repeats * size, step, [&](const Tile& tile) {
    for (int64_t done = 0; done < tile.size; done += size)
      body({tile.number, tile.start + done, std::min(size, tile.size - done)});
  });
}

void Microkernel::multiply(KernelBuilder& b, Accumulators& accumulators, int64_t steps,
                           const LoadA& load_a, const LoadB& load_b) const {
  if (short_sums_) return short_sums_->multiply(b, accumulators, steps, load_a, load_b);
  if (has_matrix_dots()) return multiply_pairs_of_rows(accumulators, steps, load_a, load_b);
  const bool widens_a = arithmetic_.dot_length() == 1 && is_float(stored_.c);
  int steps_in_register = std::min(lanes_, target_->lanes(widens_a ? running_type() : stored_.a));
  // NEON also multiplies by a lane of half a register.
  if (stored_.a == ElementType::Int16 && steps == 4) steps_in_register = 4;
  if (target_->multiplies_by_lane && steps % steps_in_register == 0)
    return multiply_by_lane(b, accumulators, steps, steps_in_register, load_a, load_b);

  // The shorter side of the tile is held in registers, and the other is used up as it is loaded.
  const auto [rows, vectors] = accumulators.shape();
  for (int64_t k = 0; k < steps; k += arithmetic_.dot_length()) {
    const Expr ks = ramp(k, arithmetic_.dot_length());
    std::vector<Expr> held;
    if (rows < vectors) {
      for (int64_t row = 0; row < rows; ++row) held.push_back(load_a(row, ks));
      accumulators.add_outer_product(held, std::bind_front(load_b, k));
      continue;
    }
    for (int64_t vector = 0; vector < vectors; ++vector) held.push_back(load_b(k, vector));
    for (int64_t row = 0; row < rows; ++row) {
      const Expr a = load_a(row, ks);
      for (int64_t vector = 0; vector < vectors; ++vector)
        accumulators.add_dot_product(row, vector, a, held[vector]);
    }
  }
}

/// A last row that has no partner is paired with itself.
void Microkernel::multiply_pairs_of_rows(Accumulators& accumulators, int64_t steps,
                                         const LoadA& load_a, const LoadB& load_b) const {
  const auto [rows, vectors] = accumulators.shape();
  for (int64_t k = 0; k < steps; k += arithmetic_.dot_length()) {
    const Expr ks = ramp(k, arithmetic_.dot_length());
    std::vector<Expr> pairs;
    for (int64_t row = 0; row < rows; row += 2) {
      const Expr first = load_a(row, ks);
      pairs.push_back(concatenated({first, row + 1 < rows ? load_a(row + 1, ks) : first}));
    }
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const Expr of_b = load_b(k, vector);
      for (int64_t row = 0; row < rows; row += 2)
        accumulators.add_matrix_product(row, vector, pairs[row / 2], of_b);
    }
  }
}

/// On aarch64 a multiply-add takes A from a lane, so one load serves a row for several steps.
void Microkernel::multiply_by_lane(KernelBuilder& b, Accumulators& accumulators, int64_t steps,
                                   int steps_in_register, const LoadA& load_a,
                                   const LoadB& load_b) const {
  const auto [rows, vectors] = accumulators.shape();
  const bool is_fenced = loads_in_halves();
  if (is_fenced) b.fence();
  std::vector<Expr> registers(rows, 0);
  for (int k = 0; k < steps; k += arithmetic_.dot_length()) {
    std::vector<Expr> a;
    for (int64_t row = 0; row < rows; ++row) {
      Expr& held = registers[row];
      if (k % steps_in_register == 0) held = load_a(row, ramp(k, steps_in_register));
      if (is_float(stored_.c) && !held.constant()) held = cast(held, running_type());
      a.push_back(slice(held, k % steps_in_register, arithmetic_.dot_length()));
    }
    if (!is_fenced) {
      accumulators.add_outer_product(a, std::bind_front(load_b, k));
      continue;
    }
    // Row by row, the registers of A fall free one after another, with time to load each again.
    std::vector<Expr> of_b;
    of_b.reserve(vectors);
    for (int64_t vector = 0; vector < vectors; ++vector) of_b.push_back(load_b(k, vector));
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t vector = 0; vector < vectors; ++vector)
        accumulators.add_dot_product(row, vector, a[row], of_b[vector]);
  }
  if (is_fenced) b.fence();
}

void Microkernel::prefetch(const ContractionAccess& operands, const Coordinates& batch,
                           const Tile& panel, const PrefetchPlan& plan, const Expr& k,
                           int64_t steps) {
  if (plan.passes == 0) return;
  const ContractionAccess& source = plan.source != nullptr ? *plan.source : operands;
  const int64_t width = panel.size * operands.layout().lanes;
  const int64_t line = kCacheLineBytes / byte_size(operands.contraction().types.b);
  const Expr steps_done = plan.pass * operands.layout().padded_k() + k * plan.length;
  if (plan.passes.is_fixed()) {
    const int64_t pace = ceil_div(width, plan.passes.fixed());
    for (int64_t ahead = 0; ahead < steps * pace; ahead += line)
      source.prefetch_b(batch, panel, steps_done * pace + ahead);
    return;
  }
  // There may be far more passes than a panel has columns, so the pace counts parts of an element.
  constexpr int64_t kParts = 64;
  const Extent pace = ceil_div(width * kParts, plan.passes);
  const Expr first = operands.builder().let("ahead", max(steps_done * pace, 0) / kParts);
  operands.builder().loop(
      "line", ceil_div(steps * plan.length * pace, kParts * line),
      [&](const Expr& number) { source.prefetch_b(batch, panel, first + number * line); });
}

}  // namespace onnxc::cpu

#include "backends/contraction/contraction_access.h"

#include "backends/common/lanes.h"
#include "ir/coordinates.h"

namespace onnxc {

ContractionAccess::ContractionAccess(TaskAccess& access, Contraction contraction,
                                     PanelLayout layout)
    : access_(access), contraction_(std::move(contraction)), layout_(std::move(layout)) {
  const std::optional<Weights>& weights = contraction_.weights;
  if (!weights) return;
  const Extent matrices = element_count(weights->batch);
  packed_ = access.packed(weights->value, matrices * layout_.matrix_size(),
                          packing_of(contraction_, layout_), contraction_.types.b);
  if (const std::optional<Excess>& excess = layout_.excess) {
    excess_places_ =
        access.packed(weights->value, matrices * layout_.panels.extent() + 1 + 2 * excess->steps,
                      packing_of_excess_places(contraction_, *excess), ElementType::Int32);
    excess_weights_ =
        access.packed(weights->value, excess->steps * layout_.lanes * layout_.interleave,
                      packing_of_excess_weights(contraction_, *excess));
  }
}

Expr ContractionAccess::load_a(const Coordinates& batch, const Expr& m, const Expr& tap,
                               const Expr& channels) const {
  return contraction_.load_a(access_, batch, min(m, contraction_.m - 1), tap, channels);
}

Expr ContractionAccess::load_b(const Coordinates& batch, const Tile& panel, const Expr& k,
                               const Expr& vector, int count) const {
  const int lanes = layout_.lanes;
  if (packed_ && layout_.pairing == Pairing::None)
    return load_packed_b(batch, panel, k, vector, count);
  if (packed_) {
    // A caller that takes both packs of the pair loads the same twice, which LLVM merges.
    check(count == 1, "paired weights are loaded a vector at a time");
    const int length = layout_.interleave;
    const Expr first = k / (2 * length) * (2 * length);
    const std::vector<Expr> pair{load_packed_b(batch, panel, first, vector),
                                 load_packed_b(batch, panel, first + length, vector)};
    const auto unpaired = [&](int pack) {
      std::vector<int> picked(static_cast<size_t>(lanes) * length);
      for (int i = 0; i < lanes * length; ++i)
        picked[i] = paired_place(layout_.pairing, pack, i / length) * length + i % length;
      return shuffle(pair, std::move(picked));
    };
    return select(equal(k / length % 2, 0), unpaired(0), unpaired(1));
  }
  std::vector<Expr> vectors;
  for (int i = 0; i < count; ++i) {
    const Expr n = ramp((panel.start + vector + i) * lanes, lanes);
    std::vector<Expr> rows;
    rows.reserve(layout_.interleave);
    for (int row = 0; row < layout_.interleave; ++row)
      rows.push_back(contraction_.load_b(access_, batch, k + row, n));
    vectors.push_back(transposed(concatenated(std::move(rows)), layout_.interleave));
  }
  return concatenated(std::move(vectors));
}

Expr ContractionAccess::load_packed_b(const Coordinates& batch, const Tile& panel, const Expr& k,
                                      const Expr& vector, int count) const {
  const Expr offset = layout_.offset(holds_one_panel_ ? Tile{0, 0, panel.size} : panel, k, vector);
  return builder().load(packed_.value(), ramp(start_of_matrix(batch) + offset,
                                              count * layout_.lanes * layout_.interleave));
}

Expr ContractionAccess::load_b_anywhere(const Coordinates& batch, const Expr& k,
                                        const Expr& n) const {
  if (!packed_) return contraction_.load_b(access_, batch, k, n);
  return builder().load(*packed_, start_of_matrix(batch) + layout_.offsets_anywhere(k, n));
}

void ContractionAccess::for_excess_steps(const Coordinates& batch, const Expr& n_vector,
                                         const ExcessBody& body) const {
  if (!layout_.excess) return;
  KernelBuilder& b = builder();
  const auto listed = [&](const std::string& name, const Expr& place, int64_t most) -> Expr {
    if (most == 0) return 0;
    return b.let(name, cast(b.load(excess_places_, place), ElementType::Index), {0, most});
  };
  const Extent& vectors = layout_.panels.extent();
  const Expr vector = matrix_number(batch) * vectors + n_vector;
  const Expr first = listed("first_excess", vector, layout_.excess->steps);
  const Expr end = listed("end_of_excess", vector + 1, layout_.excess->steps);
  b.loop("excess", first, end, [&](const Expr& step) {
    const int pack = layout_.interleave;
    const int size = layout_.lanes * pack;
    const Expr place = element_count(contraction_.weights->batch) * vectors + 1 + 2 * step;
    const Expr tap = listed("tap", place, element_count(contraction_.taps) - 1);
    const Expr packs = listed("pack", place + 1, ceil_div(contraction_.channels.fixed(), pack) - 1);
    body(tap, ramp(packs * pack, pack), b.load(excess_weights_, ramp(step * size, size)));
  });
}

void ContractionAccess::prefetch_b(const Coordinates& batch, const Tile& panel,
                                   const Expr& distance) const {
  const Expr end = start_of_matrix(batch) + layout_.offset(panel, layout_.padded_k(), 0);
  builder().prefetch(packed_.value(), end + distance);
}

void ContractionAccess::redo_overflows(Accumulators& accumulators, const OutputTile& tile,
                                       const Expr& k_begin, const Expr& k_end) const {
  accumulators.redo_overflows([&](const Expr& row, const Expr& vector) {
    Accumulators sum(builder(), Arithmetic{}, {1, 1}, layout_.lanes);
    const auto add_product = [&](const Expr& k) {
      const Coordinates point = layout_.k_order(k);
      const Expr tap = flatten(std::span(point).first(point.size() - 1), contraction_.taps);
      const Expr a = load_a(tile.batch, tile.m(row), tap, point.back());
      sum.add_product(0, 0, a, load_b_anywhere(tile.batch, k, columns_of(tile.n_vector(vector))));
    };
    builder().loop("redone_k", k_begin, min(k_end, layout_.k_order.size()), add_product,
                   Unrolling::Forbidden);
    return sum.read(0, 0);
  });
}

void ContractionAccess::store(const Accumulators& accumulators, const OutputTile& tile) const {
  for (int64_t vector = 0; vector < accumulators.shape().vectors; ++vector)
    for (int64_t row = 0; row < accumulators.shape().rows; ++row)
      store(tile.batch, tile.m(row), tile.n_vector(vector), accumulators.read(row, vector));
}

void ContractionAccess::store(const Coordinates& batch, const Expr& m, const Expr& n_vector,
                              const Expr& value, const Expr& is_wanted) const {
  // A vector past the edge runs the epilogue at the edge, and only its write is left out. With no
  // branch around them, all the epilogue's loads can be in flight together.
  const Expr exists = (n_vector < ceil_div(contraction_.n, layout_.lanes)) & (m < contraction_.m);
  contraction_.store(access_, batch, min(m, contraction_.m - 1), columns_of(n_vector), value,
                     is_wanted & exists);
}

Expr ContractionAccess::matrix_number(const Coordinates& batch) const {
  if (!contraction_.weights) return 0;
  const Shape& matrices = contraction_.weights->batch;
  return flatten(broadcast_coordinates(batch, matrices), matrices);
}

Expr ContractionAccess::start_of_matrix(const Coordinates& batch) const {
  return matrix_number(batch) * layout_.matrix_size();
}

/// Returns a vector's columns, clamped to the last vector of N.
Expr ContractionAccess::columns_of(const Expr& n_vector) const {
  const int lanes = layout_.lanes;
  return ramp(min(n_vector, ceil_div(contraction_.n, lanes) - 1) * lanes, lanes);
}

}  // namespace onnxc

#include "frontend/ops/indices.h"

#include <bit>

#include "frontend/size_formulas.h"

namespace onnxc {

Expr coordinate_of(const Expr& index, const Extent& extent) {
  const Expr given = index_of(index);
  return select(given < 0, given + extent, given);
}

ValueId gathered(OpBuilder& b, ValueId data, ValueId indices, int axis) {
  Shape shape = b.shape(data);
  const Shape picks = b.shape(indices);
  const Extent extent = shape[axis];
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  return b.map(shape, [&](Coordinates at) {
    const auto first = at.begin() + axis;
    const auto last = first + std::ssize(picks);
    const Expr picked = coordinate_of(b.read(indices, Coordinates(first, last)), extent);
    at.insert(at.erase(first, last), picked);
    return b.read(data, at);
  });
}

void check_coordinates(OpContext& op, ValueId indices, const Extent& extent) {
  op.check_indices(indices, {"indices", {-extent, extent - 1}});
}

void check_coordinate_tuples(OpContext& op, ValueId indices, std::span<const Extent> extents) {
  const int64_t columns = std::ssize(extents);
  for (int64_t column = 0; column < columns; ++column)
    op.check_indices(indices, {.role = fmt::format("indices in column {}", column),
                               .allowed = {-extents[column], extents[column] - 1},
                               .column = column,
                               .columns = columns});
}

void require_indexable(OpBuilder& b, const Extent& length) {
  b.require(is_at_most(length, kLargestRunTimeIndex),
            {"it has {} elements to choose from, and takes at most 2^30; split its input", length});
}

Expr last_where(const Expr& first, const Term& last, int64_t most,
                const std::function<Expr(const Expr& number)>& holds) {
  Expr found = first;
  const auto steps = static_cast<uint64_t>(std::clamp<int64_t>(most, 1, kLargestRunTimeIndex) - 1);
  for (uint64_t step = std::bit_floor(steps); step > 0; step /= 2) {
    const Expr next = min(found + step, last);
    found = select(holds(next), next, found);
  }
  return found;
}

}  // namespace onnxc

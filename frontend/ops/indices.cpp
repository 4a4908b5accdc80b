#include "frontend/ops/indices.h"

#include "frontend/size_formulas.h"

namespace onnxc {

Expr coordinate_of(const Expr& index, const Extent& extent) {
  const Expr given = index_of(index);
  return select(given < 0, given + extent, given);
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

}  // namespace onnxc

#include "frontend/ops/indices.h"

#include "frontend/messages.h"

namespace onnxc {

Expr coordinate_of(const Expr& index, int64_t extent) {
  const Expr given = cast(index, ElementType::Index);
  return select(given < 0, given + extent, given);
}

void require_in_range(const GraphBuilder& b, ValueId indices, std::span<const int64_t> extents) {
  const std::optional<Tensor>& constant = b.graph().values[indices].constant;
  if (!constant) return;
  for (int64_t i = 0, size = constant->size(); i < size; ++i) {
    const int64_t index = constant->at(i).integer();
    const int64_t extent = extents[i % extents.size()];
    require(-extent <= index && index < extent, "the index {} is outside an axis of extent {}",
            index, extent);
  }
}

}  // namespace onnxc

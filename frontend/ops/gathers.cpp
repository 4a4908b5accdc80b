// Operators that read at indices held by a tensor. One that is out of range at run time reads zero.

#include <algorithm>

#include "frontend/ops/formulas.h"

namespace onnxc {
namespace {

/// A negative index counts from the end.
Expr coordinate_of(const Expr& index, int64_t extent) {
  const Expr given = cast(index, ElementType::Index);
  return select(given < 0, given + extent, given);
}

/// Checks constant indices, of which number `i` selects along an axis of `extents[i % size]`.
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

Results gather(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  Shape shape = b.shape(data);
  const Shape picks = b.shape(indices);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(shape));
  const int64_t extent = shape[axis];
  require_in_range(b, indices, {&extent, 1});
  shape.insert(shape.erase(shape.begin() + axis), picks.begin(), picks.end());
  return b.map(shape, [&](Coordinates at) {
    const auto first = at.begin() + axis;
    const auto last = first + std::ssize(picks);
    const Expr picked = coordinate_of(b.read(indices, Coordinates(first, last)), extent);
    at.insert(at.erase(first, last), picked);
    return b.read(data, at);
  });
}

Results gather_elements(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const Shape source = b.shape(data);
  const Shape shape = b.shape(indices);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(source));
  require(shape.size() == source.size(), "the indices must have the data's {} axes, but have {}",
          source.size(), shape.size());
  for (int other = 0; other < std::ssize(shape); ++other)
    require(other == axis || shape[other] <= source[other],
            "along axis {} there are {} indices for {} elements", other, shape[other],
            source[other]);
  require_in_range(b, indices, {&source[axis], 1});
  return b.map(shape, [&](Coordinates at) {
    at[axis] = coordinate_of(b.read(indices, at), source[axis]);
    return b.read(data, at);
  });
}

/// Data [batch..., picked..., rest...] and indices [batch..., picks..., number of picked axes] to
/// [batch..., picks..., rest...].
Results gather_nd(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const Shape source = b.shape(data);
  Shape shape = b.shape(indices);
  const int64_t batch = op.integer("batch_dims", 0);
  require(0 <= batch && batch < std::min(std::ssize(source), std::ssize(shape)) &&
              std::equal(shape.begin(), shape.begin() + batch, source.begin()),
          "the data and the indices must share batch_dims = {} leading axes and have more", batch);
  const int64_t picked = shape.back();
  require(0 < picked && batch + picked <= std::ssize(source),
          "each index must have 1 to {} coordinates, but has {}", std::ssize(source) - batch,
          picked);
  require_in_range(b, indices, std::span(source).subspan(batch, picked));
  shape.pop_back();
  const int64_t outer = std::ssize(shape);
  shape.insert(shape.end(), source.begin() + batch + picked, source.end());
  return b.map(shape, [&](const Coordinates& at) {
    Coordinates from(at.begin(), at.begin() + batch);
    for (int64_t i = 0; i < picked; ++i) {
      Coordinates entry(at.begin(), at.begin() + outer);
      entry.emplace_back(i);
      from.push_back(coordinate_of(b.read(indices, entry), source[batch + i]));
    }
    from.insert(from.end(), at.begin() + outer, at.end());
    return b.read(data, from);
  });
}

Results one_hot(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId indices = op.input(0, Types::Number);
  const Tensor given_depth = op.known_input(1, Types::Number);
  require(given_depth.size() == 1 && given_depth.real_at(0) >= 1 &&
              given_depth.real_at(0) <= kMaxElements,
          "the depth must be one positive number of classes");
  const auto depth = static_cast<int64_t>(given_depth.real_at(0));
  const ValueId values = op.input(2);
  require(b.shape(values) == Shape{2}, "the values must be a pair, but have the shape {}",
          to_string(b.shape(values)));
  Shape shape = b.shape(indices);
  const int axis = resolve_axis(op.integer("axis", -1), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, depth);
  return b.map(shape, [&](Coordinates at) {
    const Expr place = at[axis];
    at.erase(at.begin() + axis);
    const Expr index = b.read(indices, at);
    const Expr hot =
        op.opset() < 11 ? cast(index, ElementType::Index) : coordinate_of(index, depth);
    return select(equal(hot, place), b.read(values, {1}), b.read(values, {0}));
  });
}

}  // namespace

OperatorFamily gather_operators() {
  return {"Gathers",
          {
              {"Gather", 1, gather},
              {"GatherElements", 11, gather_elements},
              {"GatherND", 11, gather_nd},
              {"OneHot", 9, one_hot},
          }};
}

}  // namespace onnxc

// The operators in this file read at indices that a tensor holds.

#include <algorithm>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"

namespace onnxc {
namespace {

Results gather(OpContext& op) {
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const int axis = resolve_axis(op.integer("axis", 0), op.b.type(data).rank());
  check_coordinates(op, indices, op.b.shape(data)[axis]);
  return gathered(op.b, data, indices, axis);
}

Results gather_elements(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const Shape source = b.shape(data);
  const Shape shape = b.shape(indices);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(source));
  require(shape.size() == source.size(), "the indices must have the data's {} axes, but have {}",
          source.size(), shape.size());
  for (int other = 0; other < std::ssize(shape); ++other)
    if (other != axis)
      b.require(is_at_most(shape[other], source[other]),
                {"along axis {} there are {} indices for {} elements", other, shape[other],
                 source[other]});
  check_coordinates(op, indices, source[axis]);
  return b.map(shape, [&](Coordinates at) {
    // An index out of range fails the run, so it may read any element.
    const Expr index = cast(b.read(indices, at), ElementType::Int32);
    at[axis] = index_below(select(index < 0, index + source[axis], index), source[axis]);
    return b.read(data, at);
  });
}

/// GatherND takes data [batch..., picked..., rest...] and indices [batch..., picks..., number of
/// picked axes], and gives [batch..., picks..., rest...].
Results gather_nd(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId data = op.input(0);
  const ValueId indices = op.input(1, Types::Integer);
  const Shape source = b.shape(data);
  Shape shape = b.shape(indices);
  const int64_t batch = op.integer("batch_dims", 0);
  const Message mismatch(
      "the data and the indices must share batch_dims = {} leading axes and have more", batch);
  b.require(0 <= batch && batch < std::min(std::ssize(source), std::ssize(shape)) ? 1 : 0,
            mismatch);
  for (int64_t axis = 0; axis < batch; ++axis)
    shape[axis] = b.equate(shape[axis], source[axis], mismatch);
  const int64_t picked = shape.back().fixed();
  require(0 < picked && batch + picked <= std::ssize(source),
          "each index must have 1 to {} coordinates, but has {}", std::ssize(source) - batch,
          picked);
  check_coordinate_tuples(op, indices, std::span(source).subspan(batch, picked));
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

/// Reverses the first `lengths[n]` steps of each sequence `n`.
Results reverse_sequence(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0);
  ValueId lengths = op.input(1, Types::Integer);
  const Shape shape = b.shape(x);
  const Axes axes = resolve_axes(Integers{op.integer("batch_axis", 1), op.integer("time_axis", 0)},
                                 std::ssize(shape));
  const int batch = axes[0];
  const int time = axes[1];
  lengths =
      b.conform(lengths, {shape[batch]},
                {"there must be one length for each of {} sequences, but they have the shape {}",
                 shape[batch], b.shape(lengths)});
  op.check_indices(lengths, {"lengths", {0, shape[time]}});
  return b.map(shape, [&](Coordinates at) {
    const Expr length = cast(b.read(lengths, {at[batch]}), ElementType::Index);
    at[time] = select(at[time] < length, length - 1 - at[time], at[time]);
    return b.read(x, at);
  });
}

Results one_hot(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId indices = op.input(0, Types::Number);
  const Extent depth = b.size_of(op.entry(1, Types::Number), {"depth", {1, kLargestOpenExtent}});
  b.require(is_less(0, depth), {"the depth must be one positive number of classes"});
  const ValueId values = b.conform(
      op.input(2), {2}, {"the values must be a pair, but have the shape {}", b.shape(op.input(2))});
  Shape shape = b.shape(indices);
  const int axis = resolve_axis(op.integer("axis", -1), std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, depth);
  return b.map(shape, [&](Coordinates at) {
    const Expr coordinate = at[axis];
    at.erase(at.begin() + axis);
    const Expr index = b.read(indices, at);
    const Expr hot =
        op.opset() < 11 ? cast(index, ElementType::Index) : coordinate_of(index, depth);
    return select(equal(hot, coordinate), b.read(values, {1}), b.read(values, {0}));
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
              {"ReverseSequence", 10, reverse_sequence},
          }};
}

}  // namespace onnxc

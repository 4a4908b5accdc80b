#include "frontend/ops/formulas.h"

#include <algorithm>

#include "frontend/checked.h"

namespace onnxc {
namespace {

/// At most 0, so that their exponentials cannot overflow.
ValueId shifted_logits(GraphBuilder& b, ValueId x, const Axes& axes) {
  return binary(b, x, reduced(b, Combiner::Max, x, {axes}), Op::Sub);
}

/// Both have at least two axes.
ValueId product_of_matrices(GraphBuilder& b, ValueId lhs, ValueId rhs) {
  Shape left = b.shape(lhs);
  Shape right = b.shape(rhs);
  int64_t& columns = left.back();
  int64_t& rows = right[right.size() - 2];
  require(columns == rows, "the left matrix has {} columns, but the right one has {} rows", columns,
          rows);
  if (columns > 0) return b.matmul(lhs, rhs);
  columns = rows = 1;
  return filled(b, broadcast_shapes(left, right), literal(b.type(lhs).element, 0));
}

}  // namespace

ValueId unary(GraphBuilder& b, ValueId x, const UnaryFormula& formula) {
  return b.elementwise({x}, [&](const Elements& elements) { return formula(elements[0]); });
}

ValueId binary(GraphBuilder& b, ValueId x, ValueId y, const BinaryFormula& formula) {
  return b.elementwise({x, y}, [&](const Elements& both) { return formula(both[0], both[1]); });
}

ValueId binary(GraphBuilder& b, ValueId x, ValueId y, Op op) {
  return binary(b, x, y, [&](const Expr& lhs, const Expr& rhs) { return operate(op, {lhs, rhs}); });
}

ValueId filled(GraphBuilder& b, Shape shape, const Expr& value) {
  return b.map(std::move(shape), [&](const Coordinates&) { return value; });
}

ValueId converted(GraphBuilder& b, ValueId x, ElementType type) {
  if (b.type(x).element == type) return x;
  return unary(b, x, [&](const Expr& element) { return cast(element, type); });
}

Expr number_of(const Expr& index, ElementType type) {
  const std::optional<Scalar> constant = index.constant();
  return constant ? literal(type, constant->integer()) : cast(index, type);
}

ValueId transposed(GraphBuilder& b, ValueId x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  const Shape source = b.shape(x);
  Shape shape;
  for (int axis : order) shape.push_back(source[axis]);
  return b.map(shape, [&](const Coordinates& at) {
    Coordinates from = at;
    for (size_t axis = 0; axis < order.size(); ++axis) from[order[axis]] = at[axis];
    return b.read(x, from);
  });
}

ValueId sliced(GraphBuilder& b, ValueId x, const std::vector<Slice>& slices) {
  Shape shape;
  for (const Slice& slice : slices) shape.push_back(slice.count);
  const bool ascends = std::ranges::all_of(slices, [](const Slice& s) { return s.step > 0; });
  if (ascends && shape == b.shape(x)) return x;
  return b.map(shape, [&](Coordinates at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = at[axis] * slices[axis].step + slices[axis].start;
    return b.read(x, at);
  });
}

ValueId sliced(GraphBuilder& b, ValueId x, int axis, Slice slice) {
  std::vector<Slice> slices = whole_axes(b.shape(x));
  slices[axis] = slice;
  return sliced(b, x, slices);
}

ValueId slice_at(GraphBuilder& b, ValueId x, int axis, int64_t index) {
  Shape shape = b.shape(x);
  shape.erase(shape.begin() + axis);
  return b.map(shape, [&](Coordinates at) {
    at.insert(at.begin() + axis, index);
    return b.read(x, at);
  });
}

ValueId concatenated(GraphBuilder& b, const std::vector<ValueId>& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to join");
  const TensorType first = b.type(parts[0]);
  const int along = resolve_axis(axis, first.rank());
  Checked total = 0;
  for (ValueId part : parts) {
    TensorType type = b.type(part);
    if (type.rank() == first.rank())
      total = total + std::exchange(type.shape[along], first.shape[along]);
    require(type == first, "the parts may differ only along axis {}, but are {} and {}", along,
            to_string(first), to_string(b.type(part)));
  }
  return b.concat(parts, along);
}

ValueId stacked(GraphBuilder& b, std::vector<ValueId> parts, int64_t axis) {
  for (ValueId& part : parts) {
    Shape shape = b.shape(part);
    shape.insert(shape.begin() + resolve_axis(axis, std::ssize(shape) + 1), 1);
    part = b.reshape(part, shape);
  }
  return concatenated(b, parts, axis);
}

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

ValueId matrix_product(GraphBuilder& b, ValueId lhs, ValueId rhs) {
  const Shape left = b.shape(lhs);
  const Shape right = b.shape(rhs);
  require(!left.empty() && !right.empty(), "the factors must be vectors or matrices, not scalars");
  const ValueId rows = left.size() == 1 ? b.reshape(lhs, {1, left[0]}) : lhs;
  const ValueId columns = right.size() == 1 ? b.reshape(rhs, {right[0], 1}) : rhs;
  const ValueId result = product_of_matrices(b, rows, columns);
  Shape shape = b.shape(result);
  if (left.size() == 1) shape.erase(shape.end() - 2);
  if (right.size() == 1) shape.pop_back();
  return b.reshape(result, shape);
}

ValueId per_channel(GraphBuilder& b, ValueId list, ValueId image, std::string_view role) {
  const int64_t channels = b.shape(image)[kChannelAxis];
  require(b.shape(list) == Shape{channels},
          "the {} must have one entry for each of {} channels, but has the shape {}", role,
          channels, to_string(b.shape(list)));
  Shape shape(b.type(image).rank() - kChannelAxis, 1);
  shape[0] = channels;
  return b.reshape(list, shape);
}

void require_broadcasts_to(const GraphBuilder& b, ValueId x, const Shape& shape,
                           std::string_view role) {
  require(broadcast_shapes(b.shape(x), shape) == shape, "the {} {} must broadcast to {}", role,
          to_string(b.shape(x)), to_string(shape));
}

ValueId reduce_terms(GraphBuilder& b, Combiner combiner, const Shape& shape, const Reduction& over,
                     const GraphBuilder::Formula& term) {
  Shape kept;
  Shape extents;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_reduced = contains(over.axes, axis);
    if (is_reduced) extents.push_back(shape[axis]);
    if (!is_reduced || over.keep_axes) kept.push_back(is_reduced ? 1 : shape[axis]);
  }
  if (extents.empty()) return b.map(shape, term);
  if (element_count(extents) == 0) {
    const ElementType type = term(axis_symbols(shape)).element();
    return filled(b, kept, literal(type, identity_of(combiner, type)));
  }
  return b.reduce(combiner, kept, extents, [&](const Coordinates& at, const Coordinates& within) {
    Coordinates source;
    auto outer = at.begin();
    auto inner = within.begin();
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const bool is_reduced = contains(over.axes, axis);
      source.push_back(is_reduced ? *inner++ : *outer);
      if (!is_reduced || over.keep_axes) ++outer;
    }
    return term(source);
  });
}

ValueId reduced(GraphBuilder& b, Combiner combiner, ValueId x, const Reduction& over,
                const UnaryFormula& term) {
  return reduce_terms(b, combiner, b.shape(x), over, [&](const Coordinates& at) {
    return term ? term(b.read(x, at)) : b.read(x, at);
  });
}

ValueId mean_of(GraphBuilder& b, ValueId x, const Reduction& over, const UnaryFormula& term) {
  int64_t count = 1;
  for (int axis : over.axes) count *= b.shape(x)[axis];
  return unary(b, reduced(b, Combiner::Sum, x, over, term),
               [&](const Expr& sum) { return sum / count; });
}

ValueId softmax_of(GraphBuilder& b, ValueId x, const Axes& axes) {
  const ValueId powers =
      unary(b, shifted_logits(b, x, axes), [](const Expr& logit) { return exp(logit); });
  return binary(b, powers, reduced(b, Combiner::Sum, powers, {axes}), Op::Div);
}

ValueId log_softmax_of(GraphBuilder& b, ValueId x, const Axes& axes) {
  const ValueId logits = shifted_logits(b, x, axes);
  const ValueId sums =
      reduced(b, Combiner::Sum, logits, {axes}, [](const Expr& logit) { return exp(logit); });
  return binary(b, logits, unary(b, sums, [](const Expr& sum) { return log(sum); }), Op::Sub);
}

ValueId place_of_extreme(GraphBuilder& b, Combiner extreme, ValueId x, int axis, bool last) {
  const Shape shape = b.shape(x);
  const ValueId extremes = reduced(b, extreme, x, {{axis}});
  const auto place_if_extreme = [&](const Coordinates& at) {
    const Expr element = b.read(x, at);
    const Expr wanted = b.read(extremes, broadcast_coordinates(at, b.shape(extremes)));
    return select(equal(element, wanted) | is_nan(element), number_of(at[axis], ElementType::Int64),
                  last ? 0 : shape[axis]);
  };
  return reduce_terms(b, last ? Combiner::Max : Combiner::Min, shape, {{axis}}, place_if_extreme);
}

Expr through_reals(const Expr& x, const UnaryFormula& formula) {
  if (is_float(x.element())) return formula(x);
  return cast(formula(cast(x, ElementType::Float64)), x.element());
}

}  // namespace onnxc

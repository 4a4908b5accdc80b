#include "frontend/ops/formulas.h"

#include <algorithm>

namespace onnxc {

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

}  // namespace onnxc

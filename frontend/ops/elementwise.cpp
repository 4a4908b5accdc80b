#include "frontend/ops/elementwise.h"

namespace onnxc {

ValueId unary(OpBuilder& b, ValueId x, const UnaryFormula& formula) {
  return b.elementwise({x}, [&](const Elements& elements) { return formula(elements[0]); });
}

ValueId binary(OpBuilder& b, ValueId x, ValueId y, const BinaryFormula& formula) {
  return b.elementwise({x, y}, [&](const Elements& both) { return formula(both[0], both[1]); });
}

ValueId binary(OpBuilder& b, ValueId x, ValueId y, Op op) {
  return binary(b, x, y, [&](const Expr& lhs, const Expr& rhs) { return operate(op, {lhs, rhs}); });
}

ValueId selected(OpBuilder& b, ValueId condition, ValueId first, ValueId second) {
  return b.elementwise({condition, first, second},
                       [](const Elements& x) { return select(x[0], x[1], x[2]); });
}

ValueId filled(OpBuilder& b, Shape shape, const Expr& value) {
  return b.map(std::move(shape), [&](const Coordinates&) { return value; });
}

ValueId converted(OpBuilder& b, ValueId x, ElementType type) {
  if (b.type(x).element == type) return x;
  return unary(b, x, [&](const Expr& element) { return cast(element, type); });
}

Expr number_of(const Expr& index, ElementType type) {
  const std::optional<Scalar> constant = index.constant();
  return constant ? literal(type, constant->integer()) : cast(index, type);
}

ValueId per_channel(OpBuilder& b, ValueId list, ValueId image, std::string_view role) {
  const Extent channels = b.shape(image)[kChannelAxis];
  list = b.conform(list, {channels},
                   {"the {} must have one entry for each of {} channels, but has the shape {}",
                    role, channels, b.shape(list)});
  Shape shape(b.type(image).rank() - kChannelAxis, 1);
  shape[0] = channels;
  return b.reshape(list, shape);
}

Expr divided_by_count(const Expr& x, const Extent& count) {
  if (count.is_fixed()) return x / count;
  return cast(cast(x, computed_type(x.element())) / count, x.element());
}

Expr through_floats(const Expr& x, const UnaryFormula& formula) {
  if (is_float(x.element())) return formula(x);
  return cast(formula(cast(x, ElementType::Float64)), x.element());
}

}  // namespace onnxc

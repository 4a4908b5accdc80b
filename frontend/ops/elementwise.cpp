#include "frontend/ops/elementwise.h"

namespace onnxc {

ValueId unary(FixedBuilder& b, ValueId x, const UnaryFormula& formula) {
  return b.elementwise({x}, [&](const Elements& elements) { return formula(elements[0]); });
}

ValueId binary(FixedBuilder& b, ValueId x, ValueId y, const BinaryFormula& formula) {
  return b.elementwise({x, y}, [&](const Elements& both) { return formula(both[0], both[1]); });
}

ValueId binary(FixedBuilder& b, ValueId x, ValueId y, Op op) {
  return binary(b, x, y, [&](const Expr& lhs, const Expr& rhs) { return operate(op, {lhs, rhs}); });
}

ValueId selected(FixedBuilder& b, ValueId condition, ValueId first, ValueId second) {
  return b.elementwise({condition, first, second},
                       [](const Elements& x) { return select(x[0], x[1], x[2]); });
}

ValueId filled(FixedBuilder& b, FixedShape shape, const Expr& value) {
  return b.map(std::move(shape), [&](const Coordinates&) { return value; });
}

ValueId converted(FixedBuilder& b, ValueId x, ElementType type) {
  if (b.type(x).element == type) return x;
  return unary(b, x, [&](const Expr& element) { return cast(element, type); });
}

Expr number_of(const Expr& index, ElementType type) {
  const std::optional<Scalar> constant = index.constant();
  return constant ? literal(type, constant->integer()) : cast(index, type);
}

ValueId per_channel(FixedBuilder& b, ValueId list, ValueId image, std::string_view role) {
  const int64_t channels = b.shape(image)[kChannelAxis];
  require(b.shape(list) == FixedShape{channels},
          "the {} must have one entry for each of {} channels, but has the shape {}", role,
          channels, to_string(b.shape(list)));
  FixedShape shape(b.type(image).rank() - kChannelAxis, 1);
  shape[0] = channels;
  return b.reshape(list, shape);
}

void require_broadcasts_to(const FixedBuilder& b, ValueId x, const FixedShape& shape,
                           std::string_view role) {
  require(broadcast_fixed(b.shape(x), shape) == shape, "the {} {} must broadcast to {}", role,
          to_string(b.shape(x)), to_string(shape));
}

Expr through_floats(const Expr& x, const UnaryFormula& formula) {
  if (is_float(x.element())) return formula(x);
  return cast(formula(cast(x, ElementType::Float64)), x.element());
}

}  // namespace onnxc

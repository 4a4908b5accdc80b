#include "passes/quantized/patterns.h"

namespace onnxc {

std::optional<Centred> as_centred(const Expr& expr) {
  if (!expr.is(Op::Sub) || expr.element() != ElementType::Int32) return std::nullopt;
  const auto is_widened_byte = [](const Expr& x) {
    return x.is(Op::Cast) && is_byte(x.operand(0).element());
  };
  if (!is_widened_byte(expr.operand(0)) || expr.operand(0).operand(0).as<Element>() == nullptr)
    return std::nullopt;
  return Centred{expr.operand(0).operand(0), expr.operand(1)};
}

std::optional<Scaled> as_scaled(const Expr& expr) {
  if (!expr.is(Op::Mul) || expr.element() != ElementType::Float32) return std::nullopt;
  const Expr& widened = expr.operand(0);
  if (!widened.is(Op::Cast) || widened.operand(0).element() != ElementType::Int32)
    return std::nullopt;
  return Scaled{widened.operand(0), expr.operand(1)};
}

std::optional<Quantizer> as_quantizer(const Expr& expr) {
  if (!expr.is(Op::Cast) || !is_byte(expr.element())) return std::nullopt;
  const Expr& shifted = expr.operand(0);
  if (!shifted.is(Op::Add) || shifted.element() != ElementType::Float32 ||
      !shifted.operand(0).is(Op::Round))
    return std::nullopt;
  const Expr& steps = shifted.operand(0).operand(0);
  if (!steps.is(Op::Div)) return Quantizer{steps, std::nullopt, shifted.operand(1)};
  return Quantizer{steps.operand(0), steps.operand(1), shifted.operand(1)};
}

}  // namespace onnxc

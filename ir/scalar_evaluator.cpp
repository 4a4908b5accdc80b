#include "ir/scalar_evaluator.h"

#include <bit>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "ir/match.h"

namespace onnxc {
namespace {

double float_unary(Op op, double a) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Atan: return std::atan(a);
    default: throw InternalError("not a unary operation on floats");
  }
}

/// x86 and ARM give the NaN of 0 / 0 different signs. One NaN stands for all, so that a folded
/// constant does not depend on the machine that compiles it.
Scalar float_result(double value) {
  return Scalar::from_float(std::isnan(value) ? std::numeric_limits<double>::quiet_NaN() : value);
}

Scalar float_binary(Op op, double a, double b) {
  const bool unordered = std::isnan(a) || std::isnan(b);
  switch (op) {
    case Op::Add: return float_result(a + b);
    case Op::Sub: return float_result(a - b);
    case Op::Mul: return float_result(a * b);
    case Op::Div: return float_result(a / b);
    case Op::Rem: return float_result(std::fmod(a, b));
    case Op::Min: return float_result(unordered ? a + b : std::min(a, b));
    case Op::Max: return float_result(unordered ? a + b : std::max(a, b));
    case Op::Pow: return float_result(std::pow(a, b));
    case Op::Less: return Scalar::from_integer(a < b);
    case Op::LessEqual: return Scalar::from_integer(a <= b);
    case Op::Equal: return Scalar::from_integer(a == b);
    default: throw InternalError("not a binary operation on floats");
  }
}

/// In 128 bits, no operation on two 64-bit integers overflows, except a product.
__int128_t widen(Scalar value, ElementType type) {
  if (is_unsigned(type)) return static_cast<uint64_t>(value.integer());
  return value.integer();
}

Scalar wrap(__int128_t value) { return Scalar::from_integer(static_cast<int64_t>(value)); }

__int128_t integer_unary(Op op, ElementType type, __int128_t a) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::Not: return type == ElementType::Bool ? 1 - a : ~a;
    default: throw InternalError("not a unary operation on integers");
  }
}

__int128_t integer_binary(Op op, __int128_t a, __int128_t b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case Op::Div: return b == 0 ? 0 : a / b;
    case Op::Rem: return b == 0 ? 0 : a % b;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    case Op::Equal: return a == b;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::ShiftLeft: return a << (b & 63);
    // The shift is done in 64 bits, since GCC 12 at -O1 miscompiles the 128-bit one.
    case Op::ShiftRight:
      if (a < 0) return static_cast<int64_t>(a) >> (b & 63);
      return static_cast<uint64_t>(a) >> (b & 63);
    default: throw InternalError("not a binary operation on integers");
  }
}

Scalar convert(Scalar value, ElementType from, ElementType to) {
  if (is_float(from) == is_float(to)) return value;
  if (to == ElementType::Float32) return Scalar::from_float(static_cast<float>(widen(value, from)));
  if (is_float(to)) return Scalar::from_float(static_cast<double>(widen(value, from)));
  const double floating = value.floating();
  if (to == ElementType::Bool) return Scalar::from_integer(floating != 0);
  if (std::isnan(floating)) return {};
  if (floating <= static_cast<double>(widen(lowest(to), to))) return lowest(to);
  if (floating >= static_cast<double>(widen(highest(to), to))) return highest(to);
  return wrap(static_cast<__int128_t>(floating));
}

Scalar reinterpret(Scalar value, ElementType from, ElementType to) {
  if (from == to) return value;
  if (from == ElementType::Float16) return Scalar::from_integer(to_half_bits(value.floating()));
  if (to == ElementType::Float16)
    return Scalar::from_float(from_half_bits(static_cast<uint16_t>(value.integer())));
  if (from == ElementType::Float32)
    return Scalar::from_integer(std::bit_cast<int32_t>(static_cast<float>(value.floating())));
  if (to == ElementType::Float32)
    return Scalar::from_float(std::bit_cast<float>(static_cast<int32_t>(value.integer())));
  return value;
}

}  // namespace

Scalar evaluate_binary(Op op, ElementType type, Scalar a, Scalar b) {
  if (is_float(type)) return float_binary(op, a.floating(), b.floating());
  return wrap(integer_binary(op, widen(a, type), widen(b, type)));
}

ScalarEvaluator::ScalarEvaluator(const Expr& root, std::span<const Tensor> inputs)
    : inputs_(inputs) {
  std::unordered_map<Expr, int> step_of;
  for (const Expr& expr : post_order(root)) {
    Step step{expr.kind(), expr.element(), expr.element(), {}};
    for (const Expr& operand : expr.operands()) {
      step.operands.push_back(step_of.at(operand));
      step.operand_type = operand.element();
    }
    step_of.emplace(expr, static_cast<int>(steps_.size()));
    steps_.push_back(std::move(step));
  }
  results_.resize(steps_.size());
}

Scalar ScalarEvaluator::operator()(std::span<const int64_t> symbols) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    results_[i] = match(
        step.kind, [](const Literal& literal) { return literal.value; },
        [&](const Symbol& symbol) { return Scalar::from_integer(symbols[symbol.id]); },
        [&](const Element& element) { return read(inputs_[element.input], step); },
        [&](const Operation& operation) {
          return narrow(compute(operation.op, step),
                        operation.op == Op::Cast ? step.type : computed_type(step.type));
        },
        [](const Size&) -> Scalar { throw InternalError("sizes are filled in before evaluating"); },
        [](const Shuffle&) -> Scalar { throw InternalError("a graph holds no vectors"); });
  }
  return results_.back();
}

Scalar ScalarEvaluator::read(const Tensor& tensor, const Step& step) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < step.operands.size(); ++axis) {
    const int64_t coordinate = results_[step.operands[axis]].integer();
    if (coordinate < 0 || coordinate >= tensor.shape()[axis]) return {};
    offset = offset * tensor.shape()[axis] + coordinate;
  }
  return tensor.at(offset);
}

Scalar ScalarEvaluator::compute(Op op, const Step& step) const {
  const auto operand = [&](int position) { return results_[step.operands[position]]; };
  const ElementType type = step.operand_type;
  switch (op) {
    case Op::Select: return operand(operand(0).integer() != 0 ? 1 : 2);
    case Op::Cast: return convert(operand(0), type, step.type);
    case Op::Bitcast: return reinterpret(operand(0), type, step.type);
    case Op::MulAdd:
      return evaluate_binary(Op::Add, type, evaluate_binary(Op::Mul, type, operand(0), operand(1)),
                             operand(2));
    default: break;
  }
  if (step.operands.size() == 2) return evaluate_binary(op, type, operand(0), operand(1));
  if (is_float(type)) return float_result(float_unary(op, operand(0).floating()));
  return wrap(integer_unary(op, type, widen(operand(0), type)));
}

}  // namespace onnxc

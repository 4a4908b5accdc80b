#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/trigonometry.h"

namespace onnxc {
namespace {

template <Op Operation, Types Accepted>
Results unary_operator(OpContext& op) {
  return unary(op.b, op.input(0, Accepted), [](const Expr& x) { return operate(Operation, {x}); });
}

/// Before opset 7, the second operand could be broadcast from a given axis of the first on.
ValueId aligned(OpContext& op, ValueId lhs, ValueId rhs) {
  if (op.opset() >= 7) return rhs;
  const bool broadcasts = op.flag("broadcast");
  const std::optional<int64_t> axis = op.optional_attribute<int64_t>("axis");
  if (!broadcasts || !axis) return rhs;
  const int rank = op.b.type(lhs).rank();
  Shape shape = op.b.shape(rhs);
  shape.resize(std::max<size_t>(shape.size(), rank - resolve_axis(*axis, rank)), 1);
  return op.b.reshape(rhs, shape);
}

/// Applies `formula` to two inputs of one element type.
ValueId combine(OpContext& op, Types types, const BinaryFormula& formula) {
  const ValueId lhs = op.input(0, types);
  return binary(op.b, lhs, aligned(op, lhs, op.input_like(1, lhs)), formula);
}

template <Op Operation, Types Accepted = Types::Number>
Results binary_operator(OpContext& op) {
  return combine(op, Accepted,
                 [](const Expr& x, const Expr& y) { return operate(Operation, {x, y}); });
}

template <Op Comparison>
Results swapped_comparison(OpContext& op) {
  return combine(op, Types::Number,
                 [](const Expr& x, const Expr& y) { return operate(Comparison, {y, x}); });
}

ValueId fold_left(OpBuilder& b, const std::vector<ValueId>& operands, Op operation) {
  ValueId result = operands[0];
  for (ValueId operand : std::span(operands).subspan(1))
    result = binary(b, result, operand, operation);
  return result;
}

template <Op Operation>
Results variadic_operator(OpContext& op) {
  return fold_left(op.b, op.all_inputs(Types::Number), Operation);
}

Results mean(OpContext& op) {
  const std::vector<ValueId> operands = op.all_inputs(Types::Float);
  return unary(op.b, fold_left(op.b, operands, Op::Add),
               [&](const Expr& sum) { return sum / operands.size(); });
}

Results ceiling(OpContext& op) {
  return unary(op.b, op.input(0, Types::Float), [](const Expr& x) { return ceil(x); });
}

Results reciprocal(OpContext& op) {
  return unary(op.b, op.input(0, Types::Float), [](const Expr& x) { return 1 / x; });
}

Results sign(OpContext& op) {
  return unary(op.b, op.input(0, Types::Number), [](const Expr& x) {
    return select(x > 0, 1, select(x < 0, -1, x));  // Zero and NaN are unchanged.
  });
}

Results nan_test(OpContext& op) {
  op.b.set_label("is_nan");
  return unary(op.b, op.input(0, Types::Float), is_nan);
}

Results infinity_test(OpContext& op) {
  const Expr positive = boolean(op.flag("detect_positive", true));
  const Expr negative = boolean(op.flag("detect_negative", true));
  return unary(op.b, op.input(0, Types::Float), [&](const Expr& x) {
    return (positive & equal(x, INFINITY)) | (negative & equal(x, -INFINITY));
  });
}

Results mod(OpContext& op) {
  const bool has_dividends_sign = op.flag("fmod");
  return combine(op, Types::Number, [&](const Expr& x, const Expr& y) {
    const Expr rest = x % y;
    if (has_dividends_sign || is_unsigned(x.element())) return Expr(rest);
    const Expr floored = select((!equal(rest, 0)) & ((rest < 0) ^ (y < 0)), rest + y, rest);
    if (!is_float(x.element())) return Expr(floored);
    return select(equal(floored, 0), select(y < 0, -abs(rest), abs(rest)), floored);
  });
}

Results error_function(OpContext& op) {
  return unary(op.b, op.input(0, Types::Number), [](const Expr& x) {
    return through_floats(x, [](const Expr& floating) { return erf(floating); });
  });
}

Results bit_shift(OpContext& op) {
  op.attribute<std::string>("direction");  // This attribute is required.
  const bool left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return combine(op, Types::Integer, [&](const Expr& x, const Expr& count) {
    const int width = 8 * byte_size(x.element());
    const Expr within = count & (width - 1);
    const Expr shifted = left ? x << within : x >> within;
    if (is_unsigned(x.element())) return select(count < width, shifted, 0);
    // A count outside the type's width shifts every bit out, which leaves sign bits or zeros.
    return select(equal(count, within), shifted, left ? literal(x.element(), 0) : x >> (width - 1));
  });
}

Expr whole_power(const Expr& x, int exponent) {
  if (exponent < 0) return 1 / whole_power(x, -exponent);
  if (exponent <= 1) return exponent == 0 ? literal(x.element(), 1) : x;
  const Expr even = square(whole_power(x, exponent / 2));
  return exponent % 2 == 0 ? even : even * x;
}

/// Raises `x` to a constant power without pow, if a few operations are enough.
std::optional<Expr> expanded_power(const Expr& x, double exponent) {
  const bool has_floats = is_float(x.element());
  if (has_floats && std::abs(exponent) == 0.5) return exponent > 0 ? sqrt(x) : 1 / sqrt(x);
  // Each float multiplication adds a rounding error, so only small powers are expanded. Integers
  // are exact and have no pow to fall back on.
  const bool is_small = has_floats ? std::abs(exponent) <= 8 : 0 <= exponent && exponent <= 64;
  if (!is_small || exponent != std::floor(exponent)) return std::nullopt;
  return whole_power(x, static_cast<int>(exponent));
}

/// Computes a power exactly, by repeated squaring. A negative power is truncated toward zero.
Expr integer_power(const Expr& x, const Expr& exponent) {
  // Only 0, 1 and -1 have a 64th power that fits, and for those only the exponent's parity matters.
  constexpr int kBits = 6;
  const Expr count = cast(exponent, ElementType::Int64);
  Expr result = literal(x.element(), 1);
  Expr factor = x;
  for (int bit = 0; bit < kBits; ++bit, factor = square(factor))
    result = select(equal(count & (1 << bit), 0), result, result * factor);
  result = select(count >= (1 << kBits), result * factor, result);
  return select((count >= 0) | equal(abs(x), 1), result, 0);
}

Results power(OpContext& op) {
  const ValueId base = op.input(0, Types::Number);
  const ValueId exponents = aligned(op, base, op.input(1, Types::Number));
  const std::optional<Tensor> constant = op.b.graph().values[exponents].constant;
  return binary(op.b, base, exponents, [&](const Expr& x, const Expr& exponent) {
    if (constant && constant->size() == 1)
      if (const auto expanded = expanded_power(x, constant->float_at(0))) return *expanded;
    if (is_float(x.element())) return pow(x, cast(exponent, x.element()));
    if (!is_float(exponent.element())) return integer_power(x, exponent);
    const Expr floating =
        cast(exponent, exponent.element() == ElementType::Float64 ? ElementType::Float64
                                                                  : ElementType::Float32);
    return select(equal(floating, floor(floating)), integer_power(x, floating),
                  cast(pow(cast(x, floating.element()), floating), x.element()));
  });
}

Results where(OpContext& op) {
  const ValueId condition = op.input(0, Types::Bool);
  const ValueId chosen = op.input(1);
  const ValueId otherwise = op.input_like(2, chosen);
  return with_angle_at_origin(op, selected(op.b, condition, chosen, otherwise), condition,
                              otherwise);
}

}  // namespace

OperatorFamily arithmetic_operators() {
  return {"Arithmetic, comparison and logic",
          {
              {"Abs", 1, unary_operator<Op::Abs, Types::Number>},
              {"Add", 1, binary_operator<Op::Add>},
              {"And", 1, binary_operator<Op::And, Types::Bool>},
              {"BitShift", 11, bit_shift},
              {"BitwiseAnd", 18, binary_operator<Op::And, Types::Integer>},
              {"BitwiseNot", 18, unary_operator<Op::Not, Types::Integer>},
              {"BitwiseOr", 18, binary_operator<Op::Or, Types::Integer>},
              {"BitwiseXor", 18, binary_operator<Op::Xor, Types::Integer>},

              {"Ceil", 1, ceiling},
              {"Div", 1, binary_operator<Op::Div>},
              {"Equal", 1, binary_operator<Op::Equal, Types::Any>},
              {"Erf", 9, error_function},
              {"Exp", 1, unary_operator<Op::Exp, Types::Float>},
              {"Floor", 1, unary_operator<Op::Floor, Types::Float>},
              {"Greater", 1, swapped_comparison<Op::Less>},
              {"GreaterOrEqual", 12, swapped_comparison<Op::LessEqual>},
              {"IsInf", 10, infinity_test},
              {"IsNaN", 9, nan_test},
              {"Less", 1, binary_operator<Op::Less>},
              {"LessOrEqual", 12, binary_operator<Op::LessEqual>},
              {"Log", 1, unary_operator<Op::Log, Types::Float>},
              {"Max", 1, variadic_operator<Op::Max>},
              {"Mean", 1, mean},
              {"Min", 1, variadic_operator<Op::Min>},
              {"Mod", 10, mod},
              {"Mul", 1, binary_operator<Op::Mul>},
              {"Neg", 1, unary_operator<Op::Neg, Types::Number>},
              {"Not", 1, unary_operator<Op::Not, Types::Bool>},
              {"Or", 1, binary_operator<Op::Or, Types::Bool>},
              {"Pow", 1, power},
              {"Reciprocal", 1, reciprocal},
              {"Round", 11, unary_operator<Op::Round, Types::Float>},
              {"Sign", 9, sign},
              {"Sqrt", 1, unary_operator<Op::Sqrt, Types::Float>},
              {"Sub", 1, binary_operator<Op::Sub>},
              {"Sum", 1, variadic_operator<Op::Add>},
              {"Tanh", 1, unary_operator<Op::Tanh, Types::Float>},
              {"Where", 9, where},
              {"Xor", 1, binary_operator<Op::Xor, Types::Bool>},
          }};
}

}  // namespace onnxc

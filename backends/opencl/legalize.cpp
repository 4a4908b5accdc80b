#include "backends/opencl/legalize.h"

#include <cmath>

#include "backends/math/expansions.h"

namespace onnxc::opencl {
namespace {

/// Applies the operation to operands that are first cast to `type`.
Expr computed_in(ElementType type, Op op, const Expr& expr) {
  std::vector<Term> operands;
  for (const Expr& operand : expr.operands()) operands.emplace_back(cast(operand, type));
  // The result is converted without `cast`, which would clamp an Index.
  const Expr result = operate(op, operands);
  return result.element() == expr.element()
             ? result
             : Expr::intern(Operation{Op::Cast}, {result}, expr.type(), expr.bounds());
}

Expr float_extreme(Op op, const Expr& a, const Expr& b) {
  const Expr beats = op == Op::Min ? b < a : a < b;
  const bool may_be_nan = !b.constant() || std::isnan(b.constant()->floating());
  return select(may_be_nan ? beats | is_nan(b) : beats, b, a);
}

Expr lane_by_lane(Op op, const Expr& a, const Expr& b) {
  std::vector<Expr> results;
  results.reserve(a.lanes());
  for (int lane = 0; lane < a.lanes(); ++lane)
    results.push_back(operate(op, {lane_of(a, lane), lane_of(b, lane)}));
  return pack(results);
}

}  // namespace

bool is_wide_integer_vector(ExprType type) {
  return type.lanes > 2 &&
         (type.element == ElementType::Int64 || type.element == ElementType::UInt64);
}

std::optional<Expr> legalize(Op op, const Expr& expr) {
  using enum ElementType;
  if (op == Op::Cast || op == Op::Select || op == Op::Bitcast || op == Op::Splat || op == Op::Ramp)
    return std::nullopt;
  const Expr& first = expr.operand(0);
  const ElementType type = first.element();
  if (op == Op::DotAdd) return type == Int8 ? std::nullopt : std::optional(expand_dot_add(expr));
  if (is_float(type)) {
    if (op == Op::Min || op == Op::Max) return float_extreme(op, first, expr.operand(1));
    return std::nullopt;
  }

  if (type == Bool && (op == Op::And || op == Op::Or || op == Op::Xor || op == Op::Not))
    return std::nullopt;
  if (type != Index && byte_size(type) < 4) return computed_in(Int32, op, expr);
  // Mesa would mask the shift's distances with a constant vector of its own.
  if ((op == Op::ShiftLeft || op == Op::ShiftRight) && is_wide_integer_vector(expr.type()))
    return lane_by_lane(op, first, expr.operand(1));
  if (op == Op::Abs) return is_unsigned(type) ? first : select(first < 0, -first, first);

  const bool may_overflow = op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::MulAdd ||
                            op == Op::Neg || op == Op::ShiftLeft;
  // An offset that is computed from an out-of-range run-time index may overflow, though unused.
  const bool is_safe = is_unsigned(type) ||
                       (type == Index && Interval{INT32_MIN, INT32_MAX}.contains(expr.bounds()));
  if (may_overflow && !is_safe) return computed_in(type == Int64 ? UInt64 : UInt32, op, expr);
  return std::nullopt;
}

}  // namespace onnxc::opencl

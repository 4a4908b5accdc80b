#include "backends/math/expansions.h"
#include "backends/math/float_parts.h"

namespace onnxc {
namespace {

using enum ElementType;

constexpr double kTwoTo32 = 0x1p32;

bool is_wide_integer(ElementType type) { return type == Int64 || type == UInt64; }

Expr wide_integer_to_float(const Expr& x, ElementType type) {
  Expr exact = x;
  if (type == Float32) {
    // Going through a double must not round twice, so the bits it would lose become one sticky bit.
    const Expr low_bits = x & 0xFFF;
    const Expr is_small = x.element() == Int64
                              ? (x < (int64_t{1} << 52)) & (x > -(int64_t{1} << 52))
                              : x < (int64_t{1} << 52);
    exact = select(is_small | equal(low_bits, 0), x, (x - low_bits) | 0x1000);
  }
  const Expr high = cast(cast(exact >> 32, x.element() == Int64 ? Int32 : UInt32), Float64);
  return cast(high * kTwoTo32 + cast(cast(exact, UInt32), Float64), type);
}

Expr float_to_wide_integer(const Expr& x, ElementType type) {
  const Expr floating = cast(x, Float64);
  const Expr high = cast(abs(floating) / kTwoTo32, UInt32);
  const Expr low = cast(abs(floating) - cast(high, Float64) * kTwoTo32, UInt32);
  const Expr magnitude = (cast(high, type) << 32) | cast(low, type);
  if (type == UInt64) return select(floating < 0, 0, magnitude);
  const Expr saturated =
      select(floating < 0, literal(type, lowest(type)), literal(type, highest(type)));
  return select(abs(floating) >= 0x1p63, saturated, select(floating < 0, -magnitude, magnitude));
}

/// Rounds to the nearest integer, with ties to even.
Expr round_by_addition(const Expr& x) {
  // Every float of this magnitude or more is an integer, so adding it drops the fraction.
  const double whole = x.element() == Float32 ? 0x1p23 : 0x1p52;
  return select(abs(x) < whole, with_sign_of(abs(x) + whole - whole, x), x);
}

}  // namespace

std::optional<Expr> expand_for_armv7(const Expr& expr) {
  const Expr& x = expr.operand(0);
  if (expr.is(Op::Round)) return round_by_addition(x);
  if (expr.is(Op::Floor)) return select(round(x) > x, round(x) - 1, round(x));
  if (!expr.is(Op::Cast)) return std::nullopt;
  if (is_wide_integer(x.element()) && is_float(expr.element()))
    return wide_integer_to_float(x, expr.element());
  if (is_float(x.element()) && is_wide_integer(expr.element()))
    return float_to_wide_integer(x, expr.element());
  return std::nullopt;
}

}  // namespace onnxc

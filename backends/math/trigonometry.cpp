#include "backends/math/trigonometry.h"

#include <array>
#include <numbers>

#include "backends/math/float_parts.h"

namespace onnxc {
namespace {

using enum ElementType;

/// An Angle is `quarters * pi / 2 + rest` modulo whole turns, with |rest| <= pi / 4.
struct Angle {
  Expr quarters;  ///< The count is an Int32.
  Expr rest;
};

/// Up to this angle, the number of quarter turns times the leading part of pi / 2 is exact.
double largest_small_angle(const Expr& x) { return is_single(x) ? 0x1p13 : 0x1p20; }

Angle reduce_small_angle(const Expr& x) {
  const std::vector<double> parts_of_quarter =
      is_single(x)
          ? std::vector{0x1.92p+0, 0x1.fbp-12, 0x1.51p-22, 0x1.0bp-34, 0x1.18469898cc517p-44}
          : std::vector{0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
  const RoundedProduct quarters(x, 2 * std::numbers::inv_pi);
  Expr rest = x;
  for (const double part : parts_of_quarter) rest = mul_add(quarters.floating(), -part, rest);
  return {cast(quarters.integer(), Int32), rest};
}

/// These are the binary digits of 2^-64 / (2 pi) after the point, 32 at a time.
constexpr auto kTurnsInRadian = std::to_array<uint32_t>(
    {0,          0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410,
     0x7F9458EA, 0xF7AEF158, 0x6DC91B8E, 0x909374B8, 0x01924BBA, 0x82746487, 0x3F877AC7, 0x2C4A69CF,
     0xBA208D7D, 0x4BAED121, 0x3A671C09, 0xAD17DF90, 0x4E64758E, 0x60D4CE7D, 0x272117E2, 0xEF7E4A0E,
     0xC7FE25FF, 0xF7816603, 0xFBCBC462, 0xD6829B47, 0xDB4D9FB3, 0xC9F2C26D, 0xD3D18FD9, 0xA797FA8B,
     0x5D49EEB1, 0xFAF97C5E, 0xCF41CE7D, 0xE294A4BA, 0x9AFED7EC, 0x47E35742, 0x1580CC11});

/// Turns holds a fraction of a turn as UInt32 digits, the most significant first.
using Turns = std::vector<Expr>;

/// Returns the angle that the last mantissa bit of `x` stands for, modulo whole turns.
Turns turns_in_last_bit(const Expr& x) {
  const FloatFormat format = format_of(x);
  // The digits cover the mantissa, the result, and the zeros of the worst case of cancellation.
  const int digits = is_single(x) ? 3 : 6;
  const int below_table = format.exponent_bias + format.mantissa_bits - 64;
  const int last_start = (2 * format.exponent_bias - below_table) / 32;
  const Expr first_bit = cast(exponent_field(x) - below_table, UInt32);
  const auto word = [&](int ahead) {
    Expr picked = literal(UInt32, kTurnsInRadian.at(ahead));
    for (int start = 1; start <= last_start; ++start)
      picked = select(equal(first_bit >> 5, start), kTurnsInRadian.at(start + ahead), picked);
    return picked;
  };
  const Expr shift = first_bit & 31;
  Turns turns;
  for (int digit = 0; digit < digits; ++digit)
    turns.push_back((splat(word(digit), x.lanes()) << shift) |
                    (word(digit + 1) >> 1 >> (31 - shift)));
  return turns;
}

/// Multiplies `turns` by the mantissa of `x`, modulo whole turns.
Turns times_mantissa(const Turns& turns, const Expr& x) {
  const int64_t leading_one = int64_t{1} << format_of(x).mantissa_bits;
  const Expr mantissa = cast((bits_of(x) & (leading_one - 1)) | leading_one, UInt64);
  Turns product(turns.size(), literal(UInt32, 0));
  for (int shift = 0; shift < byte_size(x.element()) / 4; ++shift) {
    const Expr factor = (mantissa >> 32 * shift) & UINT32_MAX;
    Expr carry = literal(UInt64, 0);
    for (int digit = static_cast<int>(turns.size()) - 1; digit >= shift; --digit) {
      const Expr sum =
          cast(turns[digit], UInt64) * factor + cast(product[digit - shift], UInt64) + carry;
      product[digit - shift] = cast(sum, UInt32);
      carry = sum >> 32;
    }
  }
  return product;
}

/// Reduces a finite `x` above 1 by Payne and Hanek's method.
Angle reduce_large_angle(const Expr& x) {
  Turns turns = times_mantissa(turns_in_last_bit(x), x);
  const Expr quarters = (turns[0] + (1 << 29)) >> 30;
  turns[0] = turns[0] - (quarters << 30);
  // The digits are given one sign, so that they do not cancel when they are added.
  const Expr is_negative = turns[0] > INT32_MAX;
  Expr sum = literal(x.element(), 0);
  for (auto digit = turns.rbegin(); digit != turns.rend(); ++digit)
    sum = (sum + cast(select(is_negative, !*digit, *digit), x.element())) * 0x1p-32;
  return {cast(quarters, Int32), select(is_negative, -sum, sum) * (2 * std::numbers::pi)};
}

/// Reduces a non-negative `x`. The slow method for large angles runs only if a lane needs it.
Angle reduce_angle(KernelBuilder& b, const Expr& x) {
  const Angle small = reduce_small_angle(x);
  const VariableId quarters = b.variable("quarters", small.quarters);
  const VariableId rest = b.variable("rest", small.rest);
  const Expr is_large = x > largest_small_angle(x);
  b.branch(!equal(across_lanes(Op::Or, cast(is_large, Int32)), 0), [&] {
    const Angle large = reduce_large_angle(x);
    b.assign(quarters, select(is_large, large.quarters, small.quarters));
    b.assign(rest, select(is_large & (x < kFloatInfinity), large.rest,
                          select(is_large, kFloatNaN, small.rest)));
  });
  return {b.read(quarters), b.read(rest)};
}

Expr sine_of(const Angle& angle) {
  const Expr& r = angle.rest;
  const Expr square = r * r;
  const int terms = is_single(r) ? 4 : 8;
  const Expr sine = mul_add(
      -r * square, series(-square, terms, [](int k) { return 1 / factorial(2 * k + 3); }), r);
  const Expr cosine = series(-square, terms + 2, [](int k) { return 1 / factorial(2 * k); });
  const Expr value = select(equal(angle.quarters & 1, 0), sine, cosine);
  return select(equal(angle.quarters & 2, 0), value, -value);
}

}  // namespace

Expr expand_sin(KernelBuilder& b, const Expr& x) {
  return sine_of(reduce_angle(b, abs(x))) * with_sign_of(literal(x.element(), 1), x);
}

Expr expand_cos(KernelBuilder& b, const Expr& x) {
  const Angle angle = reduce_angle(b, abs(x));
  return sine_of({angle.quarters + 1, angle.rest});
}

/// This uses atan a = pi / 4 + atan((a - 1) / (a + 1)) = pi / 2 + atan(-1 / a), and picks the form
/// whose argument lies within 1/2 of zero.
Expr expand_atan(const Expr& x) {
  const Expr a = abs(x);
  const auto by_range = [&](const Term& low, const Term& middle, const Term& high) {
    return select(a < 0.5, low, select(a < 2, middle.to_expr(x.element()), high));
  };
  const Expr t = by_range(a, a - 1, -1) / by_range(1, a + 1, a);
  const Expr tail =
      series(-(t * t), is_single(x) ? 10 : 24, [](int k) { return -1.0 / (2 * k + 3); });
  return with_sign_of(
      by_range(0, std::numbers::pi / 4, std::numbers::pi / 2) + mul_add(t * (t * t), tail, t), x);
}

}  // namespace onnxc

#include "frontend/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace onnxc {
namespace {

using Specials = NarrowType::Specials;

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {16, "bfloat16", 16, ElementType::Float32, 7, 127, Specials::Ieee},
    {17, "float8e4m3fn", 8, ElementType::Float32, 3, 7, Specials::NanAtTop},
    {18, "float8e4m3fnuz", 8, ElementType::Float32, 3, 8, Specials::NanAtNegativeZero},
    {19, "float8e5m2", 8, ElementType::Float32, 2, 15, Specials::Ieee},
    {20, "float8e5m2fnuz", 8, ElementType::Float32, 2, 16, Specials::NanAtNegativeZero},
    {21, "uint4", 4, ElementType::UInt8},
    {22, "int4", 4, ElementType::Int8},
    {23, "float4e2m1", 4, ElementType::Float32, 1, 1},
    {24, "float8e8m0", 8, ElementType::Float32, 0, 127, Specials::NanAtTop},
    {25, "uint2", 2, ElementType::UInt8},
    {26, "int2", 2, ElementType::Int8},
    {27, "float6e2m3", 6, ElementType::Float32, 3, 1},
    {28, "float6e3m2", 6, ElementType::Float32, 2, 3},
});

constexpr int kFloatMantissaBits = 23;
constexpr int kFloatBias = 127;

Expr float_of_bits(const Expr& bits) { return bitcast(bits, ElementType::Float32); }
Expr bits_of_float(const Expr& x) { return bitcast(x, ElementType::Int32); }
Expr float_literal(double number) { return literal(ElementType::Float32, number); }

/// float8e8m0 is only an exponent. It has no sign and no zero.
bool is_power_of_two(const NarrowType& type) { return type.mantissa_bits == 0; }
/// bfloat16 is the upper half of a Float32.
bool is_cut_float(const NarrowType& type) { return type.bits == 16; }

int32_t sign_bit(const NarrowType& type) { return 1 << (type.bits - 1); }

int32_t largest_finite_code(const NarrowType& type) {
  const int32_t top = sign_bit(type) - 1;
  if (type.specials == Specials::Ieee) return top - (1 << type.mantissa_bits);
  return type.specials == Specials::NanAtTop ? top - 1 : top;
}

double largest_value(const NarrowType& type) {
  const int32_t code = largest_finite_code(type);
  const int32_t one = 1 << type.mantissa_bits;
  return std::ldexp(one + code % one, code / one - type.exponent_bias - type.mantissa_bits);
}

/// Returns the distance between two subnormal numbers.
double smallest_step(const NarrowType& type) {
  return std::ldexp(1, 1 - type.exponent_bias - type.mantissa_bits);
}

Expr power_of_two_of_code(const Expr& code) {
  const Expr power = float_of_bits(max(code << kFloatMantissaBits, 1 << (kFloatMantissaBits - 1)));
  return select(code < UINT8_MAX, power, float_literal(NAN));
}

Expr rounded_to_power_of_two(const Expr& x, NarrowRounding rounding) {
  using Direction = NarrowRounding::Direction;
  constexpr int32_t kStep = 1 << kFloatMantissaBits;
  const int32_t lift = rounding.direction == Direction::Up        ? kStep - 1
                       : rounding.direction == Direction::Nearest ? kStep / 2
                                                                  : 0;
  const Expr least = float_literal(std::ldexp(1, -kFloatBias));
  const Expr code =
      select(abs(x) <= least, 0, (bits_of_float(abs(x)) + lift) >> kFloatMantissaBits);
  if (!rounding.saturates)
    return select(abs(x) >= least, power_of_two_of_code(code), float_literal(NAN));
  return select(is_nan(x), x, power_of_two_of_code(min(code, UINT8_MAX - 1)));
}

/// Rounds a magnitude that is not NaN to the type's digits, as if its exponent had no upper limit.
Expr rounded_magnitude(const NarrowType& type, const Expr& magnitude) {
  const int dropped = kFloatMantissaBits - type.mantissa_bits;
  const Expr bits = bits_of_float(magnitude);
  Expr normal = float_of_bits((bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) &
                              -(1 << dropped));
  if (is_cut_float(type)) return normal;
  const double step = smallest_step(type);
  return select(magnitude < std::ldexp(step, type.mantissa_bits),
                round(magnitude * (1 / step)) * step, normal);
}

Expr rounded_to_float(const NarrowType& type, const Expr& x, bool saturates) {
  const double largest = largest_value(type);
  double overflow = type.specials == Specials::Ieee ? INFINITY : NAN;
  if (type.specials == Specials::None || (saturates && !is_cut_float(type))) overflow = largest;
  const Expr rounded = rounded_magnitude(type, abs(x));
  const Expr magnitude = select(rounded > largest, float_literal(overflow), rounded);
  const Expr result = float_of_bits(bits_of_float(magnitude) | (bits_of_float(x) & INT32_MIN));
  // Adding zero turns -0 into 0.
  return select(is_nan(x), x, type.specials == Specials::NanAtNegativeZero ? result + 0 : result);
}

}  // namespace

const NarrowType* narrow_type_of(int64_t data_type) {
  const auto* const found = std::ranges::find(kNarrowTypes, data_type, &NarrowType::data_type);
  return found == kNarrowTypes.end() ? nullptr : found;
}

Tensor unpack_bits(std::span<const std::byte> stream, int bits, TensorType type) {
  const int64_t count = type.size().fixed();
  check(ceil_div(count * bits, 8) <= std::ssize(stream), "the stream holds all the fields");
  Bytes bytes(type.bytes().fixed());
  if (bits == 8 * byte_size(type.element)) {
    std::copy_n(stream.begin(), bytes.size(), bytes.begin());
    return {std::move(type), std::move(bytes)};
  }
  check(bits < 8 && byte_size(type.element) == 1, "a field that is no whole element fits a byte");
  const unsigned sign = is_unsigned(type.element) ? 0 : 1U << (bits - 1);
  unsigned pending = 0;
  int pending_bits = 0;
  auto next = stream.begin();
  for (std::byte& field : bytes) {
    if (pending_bits < bits) {
      pending |= std::to_integer<unsigned>(*next++) << pending_bits;
      pending_bits += 8;
    }
    field = static_cast<std::byte>(((pending & ((1U << bits) - 1)) ^ sign) - sign);
    pending >>= bits;
    pending_bits -= bits;
  }
  return {std::move(type), std::move(bytes)};
}

ElementType code_type(const NarrowType& type) {
  if (!type.is_float()) return type.carrier;
  return is_cut_float(type) ? ElementType::UInt16 : ElementType::UInt8;
}

Expr value_of_code(const NarrowType& type, const Expr& code) {
  const Expr bits = cast(code, ElementType::Int32);
  if (is_cut_float(type)) return float_of_bits(bits << 16);
  if (is_power_of_two(type)) return power_of_two_of_code(bits);

  const Expr digits = bits & (sign_bit(type) - 1);
  const Expr normal = float_of_bits((digits << (kFloatMantissaBits - type.mantissa_bits)) +
                                    ((kFloatBias - type.exponent_bias) << kFloatMantissaBits));
  Expr magnitude = select(digits < (1 << type.mantissa_bits),
                          cast(digits, ElementType::Float32) * smallest_step(type), normal);
  const int32_t first_special = largest_finite_code(type) + 1;
  const Expr is_special = type.specials == Specials::NanAtNegativeZero ? equal(bits, sign_bit(type))
                                                                       : digits >= first_special;
  if (type.specials != Specials::None) magnitude = select(is_special, NAN, magnitude);
  if (type.specials == Specials::Ieee)
    magnitude = select(equal(digits, first_special), INFINITY, magnitude);
  return float_of_bits(bits_of_float(magnitude) | ((bits << (32 - type.bits)) & INT32_MIN));
}

Interval range_of(const NarrowType& type) {
  const int64_t least = is_unsigned(type.carrier) ? 0 : -sign_bit(type);
  return {least, least + (1 << type.bits) - 1};
}

Expr narrowed(const NarrowType& type, const Expr& number, NarrowRounding rounding) {
  if (!type.is_float()) {
    // A cast to an integer keeps the low bits.
    const int64_t least = range_of(type).min;
    const Expr low_bits = (cast(number, ElementType::Int32) - least) & ((1 << type.bits) - 1);
    return cast(low_bits + least, type.carrier);
  }
  const Expr x = cast(number, ElementType::Float32);
  return is_power_of_two(type) ? rounded_to_power_of_two(x, rounding)
                               : rounded_to_float(type, x, rounding.saturates);
}

}  // namespace onnxc

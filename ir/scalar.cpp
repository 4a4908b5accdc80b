#include "ir/scalar.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace onnxc {
namespace {

constexpr int kHalfSign = 0x8000;
constexpr int kHalfInfinity = 0x7C00;
constexpr int kHalfNaN = 0x7E00;
constexpr int kHalfMantissaBits = 10;
constexpr int kLeastHalfExponent = -14;

}  // namespace

// A mantissa's leading one is added into the exponent field, so subnormals need no case of their
// own.

uint16_t to_half_bits(double value) {
  const int sign = std::signbit(value) ? kHalfSign : 0;
  if (std::isnan(value)) return sign | kHalfNaN;
  if (std::abs(value) >= 0x1p16) return sign | kHalfInfinity;
  const int exponent = std::max(std::ilogb(value), kLeastHalfExponent);
  const auto mantissa =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), kHalfMantissaBits - exponent)));
  return sign | (((exponent - kLeastHalfExponent) << kHalfMantissaBits) + mantissa);
}

double from_half_bits(uint16_t bits) {
  const double sign = (bits & kHalfSign) != 0 ? -1 : 1;
  const int magnitude = bits & ~kHalfSign;
  if (magnitude > kHalfInfinity) return std::numeric_limits<double>::quiet_NaN();
  if (magnitude == kHalfInfinity) return sign * std::numeric_limits<double>::infinity();
  const int scale = std::max((magnitude >> kHalfMantissaBits) - 1, 0);
  return sign * (magnitude - (scale << kHalfMantissaBits)) * (1 << scale) * 0x1p-24;
}

Scalar lowest(ElementType type) {
  if (is_float(type)) return Scalar::from_float(-std::numeric_limits<double>::infinity());
  return Scalar::from_integer(is_unsigned(type) ? 0 : ~highest(type).integer());
}

Scalar highest(ElementType type) {
  if (is_float(type)) return Scalar::from_float(std::numeric_limits<double>::infinity());
  if (is_unsigned(type)) return narrow(Scalar::from_integer(-1), type);
  return Scalar::from_integer(std::numeric_limits<int64_t>::max() >> (64 - 8 * byte_size(type)));
}

}  // namespace onnxc

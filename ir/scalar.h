#pragma once

#include <bit>
#include <cstdint>

#include "ir/type.h"

namespace onnxc {

/// A Scalar is one element, whose type its holder must know. It stores a double for the float
/// types, and a sign- or zero-extended integer for the others. Equality compares bits, so NaN
/// equals itself and -0 differs from 0.
class Scalar {
 public:
  Scalar() = default;
  static Scalar from_float(double value) { return Scalar(std::bit_cast<int64_t>(value)); }
  static Scalar from_integer(int64_t value) { return Scalar(value); }

  double floating() const { return std::bit_cast<double>(bits_); }
  int64_t integer() const { return bits_; }
  bool operator==(const Scalar&) const = default;

 private:
  explicit Scalar(int64_t bits) : bits_(bits) {}
  int64_t bits_ = 0;
};

/// Returns the bits of the nearest Float16, with ties to even.
uint16_t to_half_bits(double value);
double from_half_bits(uint16_t bits);

/// Rounds or wraps `value` to what `type` can hold.
inline Scalar narrow(Scalar value, ElementType type) {
  using enum ElementType;
  const int64_t integer = value.integer();
  switch (type) {
    case Bool: return Scalar::from_integer(integer != 0);
    case Int8: return Scalar::from_integer(static_cast<int8_t>(integer));
    case Int16: return Scalar::from_integer(static_cast<int16_t>(integer));
    case Int32: return Scalar::from_integer(static_cast<int32_t>(integer));
    case UInt8: return Scalar::from_integer(static_cast<uint8_t>(integer));
    case UInt16: return Scalar::from_integer(static_cast<uint16_t>(integer));
    case UInt32: return Scalar::from_integer(static_cast<uint32_t>(integer));
    case Float16: return Scalar::from_float(from_half_bits(to_half_bits(value.floating())));
    case Float32: return Scalar::from_float(static_cast<float>(value.floating()));
    case Int64:
    case UInt64:
    case Float64:
    case Index: break;
  }
  return value;
}

/// `lowest` and `highest` return the ends of a type's range, which are infinite for floats.
Scalar lowest(ElementType type);
Scalar highest(ElementType type);

}  // namespace onnxc

#pragma once

// What the elementary functions are built of, for float32 and float64 alike.

#include <limits>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

constexpr double kRealInfinity = std::numeric_limits<double>::infinity();
constexpr double kRealNaN = std::numeric_limits<double>::quiet_NaN();

inline bool is_single(const Expr& x) { return x.element() == ElementType::Float32; }

struct FloatFormat {
  ElementType bits;  ///< The signed integer of the same width.
  int mantissa_bits;
  int exponent_bias;
};

inline FloatFormat format_of(const Expr& x) {
  return is_single(x) ? FloatFormat{ElementType::Int32, 23, 127}
                      : FloatFormat{ElementType::Int64, 52, 1023};
}

inline Expr bits_of(const Expr& x) { return bitcast(x, format_of(x).bits); }

/// Biased, so 0 for zeros and subnormals.
inline Expr exponent_field(const Expr& x) {
  return cast(bits_of(abs(x)) >> format_of(x).mantissa_bits, ElementType::Int32);
}

/// `magnitude` must have no sign of its own.
inline Expr with_sign_of(const Expr& magnitude, const Expr& x) {
  const ElementType bits = format_of(x).bits;
  return bitcast(bits_of(magnitude) | (bits_of(x) & literal(bits, lowest(bits))), x.element());
}

/// The integer nearest to a product that is far below the mantissa's range.
struct RoundedProduct {
  RoundedProduct(const Expr& x, double factor)
      : rounder(literal(x.element(), is_single(x) ? 0x1.8p23 : 0x1.8p52)),
        shifted(mul_add(x, factor, rounder)) {}

  Expr floating() const { return shifted - rounder; }
  Expr integer() const { return bits_of(shifted) - bits_of(rounder); }

  Expr rounder;  ///< Adding this rounds to an integer, which then stands in the low bits.
  Expr shifted;
};

/// `coefficients` go from the constant term up.
inline Expr polynomial(const Expr& x, const std::vector<double>& coefficients) {
  auto coefficient = coefficients.rbegin();
  Expr sum = literal(x.element(), *coefficient);
  while (++coefficient != coefficients.rend()) sum = mul_add(sum, x, *coefficient);
  return sum;
}

/// The polynomial with `coefficient(0)` to `coefficient(terms - 1)`.
template <typename Function>
Expr series(const Expr& x, int terms, Function coefficient) {
  std::vector<double> coefficients(terms);
  for (int n = 0; n < terms; ++n) coefficients[n] = coefficient(n);
  return polynomial(x, coefficients);
}

constexpr double factorial(int n) { return n <= 1 ? 1 : n * factorial(n - 1); }

/// Combines the lanes of `vector` one by one.
inline Expr across_lanes(Op op, const Expr& vector) {
  Expr result = lane_of(vector, 0);
  for (int lane = 1; lane < vector.lanes(); ++lane)
    result = operate(op, {result, lane_of(vector, lane)});
  return result;
}

}  // namespace onnxc

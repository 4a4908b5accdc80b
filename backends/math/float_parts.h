#pragma once

// These helpers are the building blocks of the elementary functions, in float32 and float64.

#include <limits>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

constexpr double kFloatInfinity = std::numeric_limits<double>::infinity();
constexpr double kFloatNaN = std::numeric_limits<double>::quiet_NaN();

inline bool is_single(const Expr& x) { return x.element() == ElementType::Float32; }

struct FloatFormat {
  ElementType bits;  ///< This signed integer type is as wide as the float.
  int mantissa_bits;
  int exponent_bias;
};

inline FloatFormat format_of(const Expr& x) {
  return is_single(x) ? FloatFormat{ElementType::Int32, 23, 127}
                      : FloatFormat{ElementType::Int64, 52, 1023};
}

inline Expr bits_of(const Expr& x) { return bitcast(x, format_of(x).bits); }

/// Returns the biased exponent, which is 0 for zeros and subnormals.
inline Expr exponent_field(const Expr& x) {
  return cast(bits_of(abs(x)) >> format_of(x).mantissa_bits, ElementType::Int32);
}

/// Copies the sign of `x` to `magnitude`, whose own sign bit must be clear.
inline Expr with_sign_of(const Expr& magnitude, const Expr& x) {
  const ElementType bits = format_of(x).bits;
  return bitcast(bits_of(magnitude) | (bits_of(x) & literal(bits, lowest(bits))), x.element());
}

/// This rounds a product, which must be far below the mantissa's range, to the nearest integer.
struct RoundedProduct {
  RoundedProduct(const Expr& x, double factor)
      : rounder(literal(x.element(), is_single(x) ? 0x1.8p23 : 0x1.8p52)),
        shifted(mul_add(x, factor, rounder)) {}

  Expr floating() const { return shifted - rounder; }
  Expr integer() const { return bits_of(shifted) - bits_of(rounder); }

  Expr rounder;  ///< Adding this constant leaves the rounded integer in the low bits.
  Expr shifted;
};

/// Evaluates a polynomial whose `coefficients` start with the constant term.
inline Expr polynomial(const Expr& x, const std::vector<double>& coefficients) {
  auto coefficient = coefficients.rbegin();
  Expr sum = literal(x.element(), *coefficient);
  while (++coefficient != coefficients.rend()) sum = mul_add(sum, x, *coefficient);
  return sum;
}

/// Evaluates the polynomial whose coefficient of x^k is `coefficient(k)`.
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

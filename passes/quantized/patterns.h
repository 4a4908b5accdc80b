#pragma once

// The expressions that quantisation is imported as.

#include <cmath>
#include <optional>

#include "ir/expr.h"

namespace onnxc {

constexpr bool is_byte(ElementType type) {
  return type == ElementType::Int8 || type == ElementType::UInt8;
}

/// The types in which quantised tensors are stored.
constexpr bool is_quantized(ElementType type) {
  return is_byte(type) || type == ElementType::Int16;
}

/// Only such a scale keeps the order of what it multiplies, and may be divided by beforehand.
inline bool is_usual_scale(double scale) { return scale > 0 && std::isfinite(scale); }

/// `int32(stored) - zero`, where `stored` is an element of an 8-bit tensor.
struct Centred {
  Expr stored;
  Expr zero;
};
std::optional<Centred> as_centred(const Expr& expr);

/// `float32(integer) * scale`, where `integer` is an Int32.
struct Scaled {
  Expr integer;
  Expr scale;
};
std::optional<Scaled> as_scaled(const Expr& expr);

/// `round(real / divisor) + zero` in Float32, saturated to 8 bits. There may be no divisor.
struct Quantizer {
  Expr real;
  std::optional<Expr> divisor;
  Expr zero;
};
std::optional<Quantizer> as_quantizer(const Expr& expr);

}  // namespace onnxc

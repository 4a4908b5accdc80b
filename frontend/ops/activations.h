#pragma once

// Other operators use these activations as building blocks.

#include <numbers>
#include <optional>
#include <string_view>

#include "ir/expr.h"

namespace onnxc::activations {

inline Expr sigmoid(const Expr& x) { return 1 / (1 + exp(-x)); }
inline Expr hard_sigmoid(const Expr& x, float alpha, float beta) {
  return clamp(x * alpha + beta, 0, 1);
}
inline Expr leaky_relu(const Expr& x, float alpha) { return select(x < 0, x * alpha, x); }
inline Expr thresholded_relu(const Expr& x, float alpha) { return select(x > alpha, x, 0); }
inline Expr elu(const Expr& x, float alpha) { return select(x < 0, (exp(x) - 1) * alpha, x); }
inline Expr softsign(const Expr& x) { return x / (1 + abs(x)); }
/// Computes log(1 + exp(x)) in a form that cannot overflow.
inline Expr softplus(const Expr& x) { return max(x, 0) + log(1 + exp(-abs(x))); }
inline Expr hard_swish(const Expr& x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }
inline Expr celu(const Expr& x, float alpha) {
  return select(x < 0, (exp(x / alpha) - 1) * alpha, x);
}
inline Expr gelu(const Expr& x) { return x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))); }
inline Expr tanh_gelu(const Expr& x) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * kRootOfTwoOverPi));
}

/// Recurrent layers and fused operators choose an activation by its name.
struct Named {
  std::string_view name;
  /// The activation has these default parameters, if it takes any.
  std::optional<float> alpha;
  std::optional<float> beta;
  Expr (*formula)(const Expr& x, float alpha, float beta);
};

/// Ignores the letters' case. Throws UserError if no activation has the name.
const Named& named(std::string_view name);

}  // namespace onnxc::activations

#pragma once

// Other operators use these activations as building blocks.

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

}  // namespace onnxc::activations

#pragma once

#include <optional>
#include <vector>

#include "ir/kernel_builder.h"

namespace onnxc {

/// An elementary function or the remainder of float32 or float64 `operands` as plain arithmetic, so
/// that it vectorises and needs no library; nothing for any other operation. Sin, Cos and Rem also
/// emit statements.
///
/// NaN, infinities and zeros give what C's functions give, and Rem is exact. Elsewhere the relative
/// error of a result in the normal range is below 3e-7 in float32 and 6e-16 in float64, for
/// arguments of any size; for Pow it is below that times 1 + |y log x|.
std::optional<Expr> expand_math(KernelBuilder& b, Op op, const std::vector<Expr>& operands);

/// The y of a float32 `1 / (1 + exp(y))`, which is in every sigmoid and SiLU. `expand_logistic`
/// computes that whole for less than its parts cost, within the same bound.
std::optional<Expr> exponent_of_logistic(const Expr& expr);
Expr expand_logistic(const Expr& exponent);

}  // namespace onnxc

#pragma once

#include <optional>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// Exp, Log, Tanh, Erf or Pow of float32 `operands` as plain arithmetic, so that it vectorises and
/// needs no library; nothing for any other operation. Throws UserError for float64.
///
/// NaN, infinities and zeros give what C's functions give. Elsewhere the relative error of a result
/// in the normal range is below 3e-7, and for Pow below 3e-7 * (1 + |y log x|).
std::optional<Expr> expand_math(Op op, const std::vector<Expr>& operands);

/// The nearest integer, ties to even, for targets that have no such instruction.
Expr round_by_addition(const Expr& x);

}  // namespace onnxc

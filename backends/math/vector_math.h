#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/kernel_builder.h"

namespace onnxc {

/// Spells elementary functions and the remainder of float32 and float64 as plain arithmetic, so
/// that they vectorise and need no library.
///
/// NaN, infinities and zeros give what C's functions give, and Rem is exact. Elsewhere the relative
/// error of a result in the normal range is below 3e-7 in float32 and 6e-16 in float64, for
/// arguments of any size; for Pow it is below that times 1 + |y log x|.
///
/// Three float32 wholes cost less than their parts, and are found however many nodes spell them:
///
///     1 / (1 + exp(x))   in sigmoid and SiLU   within the bound above
///     1 + erf(x)         in GELU               with an absolute error below 6e-7
///     1 + tanh(x)        in its approximation  likewise
class MathExpander {
 public:
  explicit MathExpander(KernelBuilder& builder) : b_(builder) {}

  /// Nothing for an operation that needs no expansion. The operands have been through here already.
  /// Sin, Cos and Rem also emit statements.
  std::optional<Expr> expand(Op op, const std::vector<Expr>& operands);

 private:
  /// What an expression that was given out stands for.
  struct Meaning {
    Op function;
    Expr argument;
    bool plus_one = false;
  };

  std::optional<Expr> expand_one_plus(const Expr& term);
  const Meaning* meaning_of(const Expr& expanded) const;

  KernelBuilder& b_;
  std::unordered_map<Expr, Meaning> meanings_;
};

}  // namespace onnxc

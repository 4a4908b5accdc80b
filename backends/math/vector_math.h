#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/kernel_builder.h"

namespace onnxc {

/// MathExpander expands elementary functions and the float remainder into plain arithmetic, so that
/// they vectorise and need no library.
///
/// NaN, infinities and zeros give what C's functions give, and Rem is exact. Elsewhere the relative
/// error of a result in the normal range is below 3e-7 in float32 and 6e-16 in float64, for
/// arguments of any size; for Pow it is below that times 1 + |y log x|.
///
/// Three float32 compound functions cost less than their parts, and are recognised even when they
/// span several nodes:
///
///     1 / (1 + exp(x))   in sigmoid and SiLU   within the bound above
///     1 + erf(x)         in GELU               with an absolute error below 6e-7
///     1 + tanh(x)        in its approximation  likewise
class MathExpander {
 public:
  explicit MathExpander(KernelBuilder& builder) : b_(builder) {}

  /// Expands an operation whose operands are already expanded, or returns nothing if it needs no
  /// expansion. Sin, Cos and Rem also emit statements.
  std::optional<Expr> expand(Op op, const std::vector<Expr>& operands);

  /// From now on an Exp of Float32 stays as it is, for PTX's approximate instruction. That is ten
  /// times as fast, has a relative error of 2e-7 times 1 + |x|, and gives no subnormal results.
  void leave_exp_to_hardware() { leaves_exp_ = true; }

 private:
  /// A Meaning records which function an earlier expansion computes.
  struct Meaning {
    Op function;
    Expr argument;
    bool plus_one = false;
  };

  std::optional<Expr> expand_one_plus(const Expr& term);
  const Meaning* meaning_of(const Expr& expanded) const;

  KernelBuilder& b_;
  std::unordered_map<Expr, Meaning> meanings_;
  bool leaves_exp_ = false;
};

/// Returns e^x for a float32 x that is at most zero or NaN, as a softmax's logit less its top is.
/// This takes half the instructions of Exp. The relative error is below 2e-7 times 1 + |x|, and
/// results below 1e-38 may be zero.
Expr exp_of_difference(const Expr& x);

}  // namespace onnxc

#pragma once

#include <limits>

#include "ir/expr.h"

namespace onnxc::irregular {

/// A compensated sum stands for `rounded + rest`, which has about twice the digits of either. It
/// serves running sums that are read after every addition, and so cannot use partial sums.
struct CompensatedSum {
  Expr rounded;
  Expr rest;

  /// Moves as much of `rest` as fits into `rounded`, and leaves the rounding error in `rest`.
  CompensatedSum carried() const {
    const Expr sum = rounded + rest;
    // The rounding error of an infinite sum would come out as NaN.
    const Expr is_finite = abs(sum) < std::numeric_limits<double>::infinity();
    return {sum, select(is_finite, rest - (sum - rounded), 0)};
  }
};

}  // namespace onnxc::irregular

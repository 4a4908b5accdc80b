#pragma once

#include "ir/index_algebra.h"

namespace onnxc {

/// Works like `linear_form`, and also multiplies out open strides: `(image * 8 + k) * area` gives a
/// term for `image` and one for `k`. The terms that a loop leaves alone can then be summed before
/// it.
inline LinearForm address_terms(const Expr& offset) {
  const LinearForm outer = linear_form(offset);
  LinearForm form{.constant = outer.constant};
  for (const auto& [factor, coefficient] : outer.terms) {
    const bool has_open_stride =
        factor.is(Op::Mul) && !factor.as_extent() && factor.operand(1).as_extent();
    if (!has_open_stride) {
      form.terms.emplace_back(factor, coefficient);
      continue;
    }
    const Expr& stride = factor.operand(1);
    const LinearForm inner = address_terms(factor.operand(0));
    for (const auto& [part, multiple] : inner.terms) {
      // Two strides in a row become one, which is the same in every thread.
      const bool is_scaled = part.is(Op::Mul) && part.operand(1).as_extent();
      form.terms.emplace_back(
          is_scaled ? part.operand(0) * (part.operand(1) * stride) : part * stride,
          multiple * coefficient);
    }
    if (inner.constant != 0) form.terms.emplace_back(stride, inner.constant * coefficient);
  }
  return form;
}

}  // namespace onnxc

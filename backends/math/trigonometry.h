#pragma once

// MathExpander calls these functions, and its error bounds hold for them.

#include "ir/kernel_builder.h"

namespace onnxc {

Expr expand_sin(KernelBuilder& b, const Expr& x);
Expr expand_cos(KernelBuilder& b, const Expr& x);
Expr expand_atan(const Expr& x);

}  // namespace onnxc

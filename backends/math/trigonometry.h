#pragma once

// A part of MathExpander, whose error bounds hold for it.

#include "ir/kernel_builder.h"

namespace onnxc {

Expr expand_sin(KernelBuilder& b, const Expr& x);
Expr expand_cos(KernelBuilder& b, const Expr& x);
Expr expand_atan(const Expr& x);

}  // namespace onnxc

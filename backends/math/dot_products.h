#pragma once

#include "ir/expr.h"

namespace onnxc {

/// A DotAdd as multiply-adds, for a target that has no instruction for its types.
Expr expand_dot_add(const Expr& dot);

/// The Int16 that an Int32 is the widening of, if it plainly is one.
std::optional<Expr> short_behind(const Expr& integer);

/// A DotAdd as two of half the lanes.
Expr split_dot_add(const Expr& dot);

}  // namespace onnxc

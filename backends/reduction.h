#pragma once

#include <functional>

#include "backends/task_access.h"

namespace onnxc {

/// Any anchor as `output[at] = combine over all of extents: term(at, over)`. It lets a generic
/// kernel compute the convolutions, pools and products that no special template takes.
struct Reduction {
  Combiner combiner = Combiner::Sum;
  Shape extents;
  std::function<Expr(TaskAccess&, const Coordinates& at, const Coordinates& over)> term;
};

/// The result refers to `task`, which must have an anchor.
Reduction as_reduction(const Task& task);

/// `lhs[at..., row, k]` and `rhs[at..., k, column]` of a MatMul: where a factor of `shape` is read
/// for the result's `batch` coordinates.
Coordinates matrix_coordinates(const Shape& shape, const Coordinates& batch, const Expr& row,
                               const Expr& column);

}  // namespace onnxc

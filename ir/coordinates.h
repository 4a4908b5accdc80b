#pragma once

#include <span>

#include "ir/expr.h"

namespace onnxc {

/// The symbols that stand for a graph node's axes: `i0`, `i1`, ... from `first_id` on. An axis of
/// extent 1 is the literal 0.
Coordinates axis_symbols(std::span<const int64_t> shape, int first_id = 0);

/// `first` followed by `second`.
Coordinates joined(Coordinates first, const Coordinates& second);

/// The row-major offset of `coordinates`.
Expr flatten(std::span<const Expr> coordinates, std::span<const int64_t> shape);

/// The coordinates of a row-major offset. An offset past the end gives coordinates past the end.
Coordinates unflatten(const Expr& offset, std::span<const int64_t> shape);

/// Whether `coordinates` lie inside `shape`.
Expr is_inside(std::span<const Expr> coordinates, std::span<const int64_t> shape);

/// The shape that numpy's rules broadcast `a` and `b` to. Throws UserError if there is none.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Where a tensor of `shape` is read when it is broadcast to a larger one that is read at
/// `coordinates`.
Coordinates broadcast_coordinates(std::span<const Expr> coordinates,
                                  std::span<const int64_t> shape);

}  // namespace onnxc

#pragma once

#include <span>

#include "ir/expr.h"

namespace onnxc {

/// Returns the symbols `i0`, `i1`, ... for a graph node's axes, with ids from `first_id` on. An
/// axis of extent 1 gets the literal 0.
Coordinates axis_symbols(std::span<const Extent> shape, int first_id = 0);

/// Returns `first` followed by `second`.
Coordinates joined(Coordinates first, const Coordinates& second);

/// Returns the row-major offset of `coordinates`.
Expr flatten(std::span<const Expr> coordinates, std::span<const Extent> shape);

/// Returns the coordinates of a row-major offset. An offset past the end gives coordinates past the
/// end.
Coordinates unflatten(const Expr& offset, std::span<const Extent> shape);

/// Returns the condition that `coordinates` lie inside `shape`.
Expr is_inside(std::span<const Expr> coordinates, std::span<const Extent> shape);

/// Returns whether a formula reads some tensor, as the index of a gather does.
bool reads_tensor(const Expr& formula);

/// Broadcasts two shapes by numpy's rules. Throws UserError unless each pair of extents is known to
/// be equal, or has a fixed 1.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Maps `coordinates` in a broadcast result to the coordinates in its operand of `shape`.
Coordinates broadcast_coordinates(std::span<const Expr> coordinates, std::span<const Extent> shape);

// Tiles and windows have fixed shapes.
inline Expr flatten(std::span<const Expr> coordinates, const FixedShape& shape) {
  return flatten(coordinates, to_shape(shape));
}
inline Coordinates unflatten(const Expr& offset, const FixedShape& shape) {
  return unflatten(offset, to_shape(shape));
}

}  // namespace onnxc

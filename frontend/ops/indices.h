#pragma once

// These helpers read and check the index tensors of gathers and scatters.

#include <span>

#include "frontend/op_context.h"

namespace onnxc {

/// Converts an element of an index tensor to a coordinate. A negative index counts from the end.
Expr coordinate_of(const Expr& index, int64_t extent);
/// Adds a run-time check that the indices lie within an axis of `extent` elements.
void check_coordinates(OpContext& op, ValueId indices, int64_t extent);
/// Checks indices whose last axis holds a coordinate for each of the axes of `extents`.
void check_coordinate_tuples(OpContext& op, ValueId indices, std::span<const int64_t> extents);

}  // namespace onnxc

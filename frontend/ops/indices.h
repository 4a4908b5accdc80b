#pragma once

// These helpers read and check the index tensors of gathers and scatters.

#include <span>

#include "frontend/op_context.h"

namespace onnxc {

/// Converts an element of an index tensor to a coordinate. A negative index counts from the end.
Expr coordinate_of(const Expr& index, const Extent& extent);
/// Picks slices of `data` along `axis`, as Gather does. An index out of range gives zeros.
ValueId gathered(OpBuilder& b, ValueId data, ValueId indices, int axis);
/// Adds a run-time check that the indices lie within an axis of `extent` elements.
void check_coordinates(OpContext& op, ValueId indices, const Extent& extent);
/// Checks indices whose last axis holds a coordinate for each of the axes of `extents`.
void check_coordinate_tuples(OpContext& op, ValueId indices, std::span<const Extent> extents);
/// Refuses the runs in which a list is too long for kernels to compute indices into it.
void require_indexable(OpBuilder& b, const Extent& length);

/// Returns a formula that bisects the Int32 numbers from `first` to `last`, which are at most
/// `most`. It gives the last one for which `holds` is true, or `first` if there is none.
Expr last_where(const Expr& first, const Term& last, int64_t most,
                const std::function<Expr(const Expr& number)>& holds);

}  // namespace onnxc

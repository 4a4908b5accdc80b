#pragma once

// The operators with subgraphs share these helpers.

#include "frontend/operators.h"

namespace onnxc {

ValueId tensor_of(const OnnxValue& value, std::string_view role);

/// Checks that a condition is a single Bool, and reshapes it to rank 0.
ValueId condition_of(OpBuilder& b, const OnnxValue& value);

/// Returns a condition as 0 or 1. It is fixed if it is the same in every run.
Extent truth_of(OpContext& op, ValueId condition);

Subgraph read_subgraph(OpContext& op, std::string_view name, int64_t outputs);

/// Returns values like `pattern`, which hold the first of `tensors`. This undoes `tensors_in`.
OnnxValues regrouped(OnnxValues pattern, std::span<const ValueId> tensors);
/// Returns whether two values are of one kind, and hold as many tensors.
bool are_grouped_alike(const OnnxValue& a, const OnnxValue& b);

/// Returns a new size for an axis whose extent is one of the two.
Extent size_for_either(OpContext& op, const Extent& a, const Extent& b);

Results if_then_else(OpContext& op);
Results loop(OpContext& op);
Results scan(OpContext& op);
Results sequence_map(OpContext& op);

}  // namespace onnxc

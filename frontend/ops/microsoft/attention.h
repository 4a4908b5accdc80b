#pragma once

// Microsoft's attention operators share these steps.

#include "frontend/ops/elementwise.h"

namespace onnxc {

struct Heads {
  ValueId queries;
  ValueId keys;
  ValueId values;
};

/// Throws Unsupported if the attribute is set.
void refuse_flag(OpContext& op, std::string_view name);

/// Returns the scores, scaled by the attribute `scale`. A scale of 0 stands for the default.
ValueId scores_of(OpContext& op, const Heads& heads);
/// Adds input `position` to the scores, if it is given.
ValueId with_attention_bias(OpContext& op, ValueId scores, int position);

/// Returns [batch, steps] positions, which count up from an Int64 formula of the batch item.
ValueId counted_positions(OpBuilder& b, const Shape& heads, const UnaryFormula& first);

Results group_query_attention(OpContext& op);

}  // namespace onnxc

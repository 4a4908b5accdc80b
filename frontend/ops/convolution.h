#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// Returns the result of a Conv with the attributes of `op`, before its bias is added.
ValueId convolved(OpContext& op, ValueId image, ValueId weights);
/// Adds the bias in input `position`, if there is one.
ValueId with_conv_bias(OpContext& op, ValueId sums, int position = 2);

}  // namespace onnxc

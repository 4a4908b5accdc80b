#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// Returns the result of an AveragePool with the attributes of `op`.
ValueId average_pooled(OpContext& op, ValueId image);

}  // namespace onnxc

#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// What an AveragePool with the attributes of `op` gives.
ValueId average_pooled(OpContext& op, ValueId image);

}  // namespace onnxc

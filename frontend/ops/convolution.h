#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// What a Conv with the attributes of `op` gives, before its bias.
ValueId convolved(OpContext& op, ValueId image, ValueId weights);

}  // namespace onnxc

#pragma once

#include "frontend/operators.h"

namespace onnxc {

Results linear_attention(OpContext& op);

}  // namespace onnxc

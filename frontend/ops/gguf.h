#pragma once

#include "frontend/operators.h"

namespace onnxc {

Results dequantize_packed(OpContext& op);

}  // namespace onnxc

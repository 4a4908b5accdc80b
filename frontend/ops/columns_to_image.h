#pragma once

#include "frontend/operators.h"

namespace onnxc {

/// Lowers Col2Im, which adds up the windows [N, C * taps, windows] that cover each pixel.
Results columns_to_image(OpContext& op);

}  // namespace onnxc

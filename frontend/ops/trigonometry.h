#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// ONNX has no atan2, so exporters write `Where(x < 0, ..., Atan(y / x))`. That is NaN at the
/// origin, where the exported program had 0, and whether the phase of a silent frequency meets the
/// origin is a matter of rounding. If a Where has that form, this returns its `result` with 0 at
/// the origin, and else `result` itself.
ValueId with_angle_at_origin(OpContext& op, ValueId result, ValueId condition, ValueId otherwise);

}  // namespace onnxc

#pragma once

#include "frontend/ops/loop_draft.h"

namespace onnxc {

/// Returns the Bool scalar with which a trip says to go on.
ValueId always(OpBuilder& b);

/// Adds a loop of `trips` trips, for an operator that steps along a sequence. Returns the carried
/// values, followed by the stacked rows of each scan output.
OnnxValues counted_loop(OpContext& op, const Extent& trips, OnnxValues initial,
                        TripWriter write_trip);

}  // namespace onnxc

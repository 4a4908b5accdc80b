#pragma once

#include "backends/common/reduction.h"

namespace onnxc::cpu {

/// Returns the anchor's value at `at`. The lanes hold `k_lanes` consecutive elements of the
/// reduction, or if that is 1, they hold outputs. Several accumulators take turns, so that none
/// waits for its own last addition.
Expr reduce_in_turns(TaskAccess& access, const AnchorReduction& reduction, const Coordinates& at,
                     int k_lanes);

}  // namespace onnxc::cpu

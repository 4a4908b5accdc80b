#pragma once

#include "backends/common/reduction.h"

namespace onnxc::cpu {

/// The anchor's value at `at`. `step` consecutive terms go through the lanes at a time, or 1 if the
/// lanes are outputs. Several partial results take turns, so that none waits for its own last
/// addition.
Expr reduce_in_turns(TaskAccess& access, const Reduction& reduction, const Coordinates& at,
                     int step);

}  // namespace onnxc::cpu

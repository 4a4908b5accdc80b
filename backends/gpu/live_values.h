#pragma once

#include "ir/kernel.h"

namespace onnxc::gpu {

/// Returns the most 32-bit values that are live at once in a thread, outside rare branches. It
/// assumes that statements keep their order, that what does not change in a loop is hoisted out of
/// it, and that a literal offset costs no register.
int64_t most_live_values(const Kernel& kernel);

}  // namespace onnxc::gpu

#pragma once

#include "ir/target.h"

namespace onnxc {

/// Templates may count on this many bytes of local memory. OpenCL 1.1's full profile promises twice
/// that.
constexpr int64_t kLeastLocalMemory = 16 << 10;

/// Checks that a user's target lies within what the templates, the emitter and the runtime can do.
/// Throws UserError.
void check_limits(const Target& target);

/// Throws UserError if a CPU is said to have more vector registers than its instruction set has.
/// It is only for target files: the targets that artifacts and logs describe must keep opening.
void check_register_count(const Target& target);

}  // namespace onnxc

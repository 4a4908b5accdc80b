#pragma once

#include "passes/chains/task_pool.h"

namespace onnxc {

/// Finds a chain of convolutions and pools, perhaps with Maps before the first, in which each
/// slides a window over the result of the one before. Each such result must have at least
/// `least_bytes`. The Maps that prepare a camera's frame join any dense convolution. The chain is
/// empty if there is none.
TaskChain find_line_chain(const TaskPool& pool, size_t last, int64_t least_bytes);

}  // namespace onnxc

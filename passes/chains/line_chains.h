#pragma once

#include "passes/chains/task_pool.h"

namespace onnxc {

/// Convolutions and pools, and perhaps Maps before the first, that each slide a window over the
/// result of the one before, which has at least `least_bytes`. Empty if there are none such.
TaskChain find_line_chain(const TaskPool& pool, size_t last, int64_t least_bytes);

}  // namespace onnxc

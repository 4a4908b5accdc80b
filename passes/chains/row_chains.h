#pragma once

#include "passes/chains/task_pool.h"

namespace onnxc {

/// Maps, reductions of whole rows, and products with a right side that is no constant, in which a
/// row needs only the same row of what came before: softmax, the norms, attention. The Maps that
/// make a right side come along, without rows. Empty if there are none such.
TaskChain find_row_chain(const TaskPool& pool, size_t last);

}  // namespace onnxc

#pragma once

#include "passes/chains/task_pool.h"

namespace onnxc {

/// Finds a chain of tasks in which each row depends only on the same row of earlier tasks, as in
/// softmax, the norms and attention. It may hold Maps, reductions of whole rows, and products whose
/// right factor is not constant. Maps that compute a right factor join too, without row axes. The
/// chain is empty if there is none.
TaskChain find_row_chain(const TaskPool& pool, size_t last);

}  // namespace onnxc

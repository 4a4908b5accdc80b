#pragma once

// A network may begin with Maps that turn a camera's bytes into floats, as it does under `--image`.

#include "ir/target.h"
#include "passes/chains/task_pool.h"

namespace onnxc {

/// Returns the task of such Maps whose result only the dense convolution `reader` reads, if there
/// is one.
std::optional<size_t> find_frame_task(const TaskPool& pool, size_t reader);

/// Finds such Maps and their convolution, which on a GPU can compute them as it loads its image.
/// The chain is empty if there is none, or if the Maps resize, since every tap would repeat that.
TaskChain find_frame_chain(const TaskPool& pool, size_t last, const Target& target);

}  // namespace onnxc

#pragma once

#include "ir/task.h"

namespace onnxc {

/// Gives each task size symbols of its own, numbered in the order in which its body uses them.
/// Tasks that differ only in their symbols then share a kernel. A task never runs if its output is
/// empty, so its symbols get tighter bounds than the model's, which saves its kernels many checks.
/// This is the last pass, since a body's extents then differ from the graph's.
void localize_sizes(TaskGraph& program);

}  // namespace onnxc

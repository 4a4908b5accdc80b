#pragma once

#include "ir/task.h"

namespace onnxc {

// These join tasks, as the stages of one, where a CPU can pass results between them a part at a
// time, within its caches. The headers in `passes/chains` say which.

/// Softmax, the norms and attention.
void join_row_tasks(TaskGraph& program);

/// Light convolutions and pools. An image of less than `least_image_bytes` stays in the caches
/// anyway. That is the same for all targets, and leaves the decision to a config.
void join_line_tasks(TaskGraph& program, int64_t least_image_bytes = 384 << 10);

}  // namespace onnxc

#pragma once

#include "ir/target.h"
#include "ir/task.h"

namespace onnxc {

// These passes join several tasks as the fusion stages of one, where a CPU can pass results between
// them piece by piece within its caches. The headers in passes/chains say which tasks qualify.

/// Joins the tasks of a softmax, a norm or an attention.
void join_row_tasks(TaskGraph& program, const Target& target);

/// Joins light convolutions and pools. An image below `least_image_bytes` stays in the caches
/// anyway, and is not worth it. That threshold is the same for all targets, since a config can
/// still run the stages separately.
void join_line_tasks(TaskGraph& program, int64_t least_image_bytes = 384 << 10);

/// Lets windows read slices of channels in place, and joins the light layers around pointwise
/// convolutions, or before the first, that a GPU could run in one launch.
void join_conv_tasks(TaskGraph& program, const Target& target);

}  // namespace onnxc

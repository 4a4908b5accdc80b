#pragma once

// Attention for many queries on a GPU without shared memory of its own, such as a Mali. A thread
// takes one query through all keys, four at a time, and needs no barrier. Its neighbours have other
// queries, and so load the same keys and values at the same time.
//
// A thread's few registers hold only a part of the result. Each part computes the scores again.

#include "backends/contraction/attention_access.h"

namespace onnxc::gpu {

/// A thread accumulates at most `vectors` vec4s of its query's result.
KernelLaunch attend_in_threads(const Task& task, const Target& target,
                               const AttentionAccess& attention, int64_t vectors);

}  // namespace onnxc::gpu

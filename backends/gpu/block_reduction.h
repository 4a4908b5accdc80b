#pragma once

#include "ir/kernel_builder.h"
#include "ir/target.h"

namespace onnxc::gpu {

/// Combines `value` over a team of `count` threads whose indices are `stride` apart. `member` is
/// this thread's index in its team, `thread_index / stride % count`, and member 0 gets the result.
/// All `threads` of the block must take part.
///
/// The reduction is a tree that pairs the farthest members first. Members of one warp meet by
/// shuffles where the target has them, and all others through shared memory. The tree is the same
/// either way, so the bits are too.
Expr combine_across_threads(KernelBuilder& b, const Target& target, Op op, const Expr& value,
                            int64_t threads, const Expr& member, int64_t count, int64_t stride);

}  // namespace onnxc::gpu

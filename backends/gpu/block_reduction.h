#pragma once

#include "ir/kernel_builder.h"
#include "ir/target.h"

namespace onnxc::gpu {

/// Combines `value` over a team of `count` threads whose indices are `stride` apart. `member` is
/// this thread's index in its team, `thread_index / stride % count`, and member 0 gets the result.
/// All `threads` of the block must take part.
Expr combine_across_threads(KernelBuilder& b, const Target& target, Op op, const Expr& value,
                            int64_t threads, const Expr& member, int64_t count, int64_t stride);

}  // namespace onnxc::gpu

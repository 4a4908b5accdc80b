#pragma once

#include <string>

#include "backends/common/config.h"
#include "backends/common/lowered_task.h"
#include "ir/target.h"
#include "ir/task.h"

namespace onnxc {

/// Hashes what a task's kernels compute and how they are launched. The names of kernels, buffers,
/// variables and symbols play no part, and neither does the printer, so renaming changes no hash.
std::string kernel_hash(const LoweredTask& lowered);

/// Lowers the task and hashes the result, which takes milliseconds. A config that fails to lower
/// gets the hash of a task without launches, so its logged failure lapses once it lowers again.
std::string kernel_hash(const Task& task, const Target& target, const Config& config);

}  // namespace onnxc

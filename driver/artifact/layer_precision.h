#pragma once

#include <string>

#include "ir/task.h"

namespace onnxc {

/// What reports call the task's precision: "fp32", "fp16", "int8" and so on, with no regard to
/// sign. For a task that multiplies matrices or convolves, it is that of its narrowest factor. Any
/// other is an integer task only if it has no real number in it, and else goes by its narrowest
/// real tensor.
std::string precision_of(const Task& task);

}  // namespace onnxc

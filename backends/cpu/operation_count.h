#pragma once

#include "ir/kernel.h"

namespace onnxc {

/// Roughly how many instructions one launch of `kernel` executes. An expression counts in the
/// innermost loop that it depends on, as if hoisted out of the others.
double count_operations(const Kernel& kernel);

}  // namespace onnxc

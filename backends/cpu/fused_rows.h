#pragma once

#include "backends/common/kernel_template.h"

namespace onnxc::cpu {

/// Returns a launch for the runs in which each matrix of a task of `fused_rows` has just one row.
/// It reads the products' B operands where they lie.
KernelLaunch single_row_of_stages(const Task& task, const Target& target);

}  // namespace onnxc::cpu

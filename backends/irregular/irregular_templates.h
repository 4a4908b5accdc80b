#pragma once

// These templates implement the irregular primitives, once for both CPUs and GPUs. They have no
// knobs and use neither atomics nor shared memory, so every run gives the same bits.

#include "backends/common/kernel_template.h"

namespace onnxc::irregular {

KernelTemplate scan();
KernelTemplate sort();
KernelTemplate scatter();
KernelTemplate recurrence();

inline std::vector<KernelTemplate> templates() { return {scan(), sort(), scatter(), recurrence()}; }

}  // namespace onnxc::irregular

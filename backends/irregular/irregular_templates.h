#pragma once

// The irregular primitives, each in the file of its name and written once for CPUs and GPUs. They
// have nothing to tune, and use neither atomics nor shared memory, so every run gives the same
// bits.

#include "backends/common/kernel_template.h"

namespace onnxc::irregular {

KernelTemplate scan();
KernelTemplate sort();
KernelTemplate scatter();
KernelTemplate recurrence();

/// All of the above.
inline std::vector<KernelTemplate> templates() { return {scan(), sort(), scatter(), recurrence()}; }

}  // namespace onnxc::irregular

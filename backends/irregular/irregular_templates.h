#pragma once

// These templates implement the irregular primitives, once for both CPUs and GPUs. They have no
// knobs and use no atomics, so every run gives the same bits.

#include "backends/common/kernel_template.h"

namespace onnxc::irregular {

KernelTemplate scan();
KernelTemplate sort();
KernelTemplate scatter();
KernelTemplate compact();
KernelTemplate suppress();
KernelTemplate recurrence();

inline std::vector<KernelTemplate> templates() {
  return {scan(), sort(), scatter(), compact(), suppress(), recurrence()};
}

}  // namespace onnxc::irregular

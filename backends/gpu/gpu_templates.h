#pragma once

// Each is defined in the file of its name, which opens with its tile picture. None relies on the
// threads of a warp running in step, so they suit any GPU with shared memory and barriers.

#include "backends/common/kernel_template.h"

namespace onnxc::gpu {

KernelTemplate implicit_gemm_conv();
KernelTemplate matmul();
KernelTemplate matrix_vector();
KernelTemplate winograd_conv();
KernelTemplate direct_conv();
KernelTemplate channelwise();
KernelTemplate row_reduction();
KernelTemplate generic();

/// All of the above.
TemplateSet templates();

}  // namespace onnxc::gpu

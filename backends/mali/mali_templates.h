#pragma once

// Templates for GPUs whose local memory is ordinary cached memory, as Mali's is. Staging tiles
// there gains nothing, so a work-item keeps its tile in registers and the caches do the sharing.
// None has a barrier, and all arithmetic is on vectors, since a Midgard does not vectorise by
// itself.
//
// Each is defined in the file of its name, which opens with its tile picture.

#include "backends/common/kernel_template.h"

namespace onnxc::mali {

KernelTemplate spatial_conv();
KernelTemplate implicit_gemm_conv();
KernelTemplate matmul();
KernelTemplate winograd_conv();
KernelTemplate depthwise_conv();

/// All of the above.
std::vector<KernelTemplate> own_templates();

/// Those, and the GPU templates that they do not replace.
TemplateSet templates();

}  // namespace onnxc::mali

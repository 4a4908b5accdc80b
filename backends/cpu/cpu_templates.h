#pragma once

// Each is defined in the file of its name, which opens with its tile picture.

#include "backends/common/kernel_template.h"

namespace onnxc::cpu {

KernelTemplate direct_conv();
KernelTemplate winograd_conv();
KernelTemplate pointwise_conv();
KernelTemplate planar_conv();
KernelTemplate depthwise_conv();  ///< In channelwise.cpp.
KernelTemplate pool();            ///< In channelwise.cpp.
KernelTemplate matmul();
KernelTemplate fused_rows();
KernelTemplate fused_lines();
KernelTemplate generic();

/// All of the above.
TemplateSet templates();

}  // namespace onnxc::cpu

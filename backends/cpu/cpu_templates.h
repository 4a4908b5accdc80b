#pragma once

// Each template is defined in the file of its name, unless a comment here says otherwise.

#include "backends/common/kernel_template.h"

namespace onnxc::cpu {

KernelTemplate direct_conv();
KernelTemplate winograd_conv();
KernelTemplate winograd_integer_conv();
KernelTemplate pointwise_conv();  ///< See gemm.cpp.
KernelTemplate sparse_product();
KernelTemplate planar_conv();
KernelTemplate planar_pool();
KernelTemplate depthwise_conv();  ///< See channelwise.cpp.
KernelTemplate pool();            ///< See channelwise.cpp.
KernelTemplate matmul();          ///< See gemm.cpp.
KernelTemplate block_matmul();
KernelTemplate cache_product();
KernelTemplate column_reduction();
KernelTemplate attention();
KernelTemplate fused_rows();
KernelTemplate fused_lines();
KernelTemplate generic();

TemplateSet templates();

}  // namespace onnxc::cpu

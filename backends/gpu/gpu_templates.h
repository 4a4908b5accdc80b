#pragma once

// Each template is defined in the file of its name, unless a comment here says otherwise. They suit
// any GPU with shared memory and barriers.

#include "backends/common/kernel_template.h"

namespace onnxc::gpu {

KernelTemplate implicit_gemm_conv();  ///< See shared_gemm.h.
KernelTemplate matmul();              ///< See shared_gemm.h.
KernelTemplate matrix_vector();
KernelTemplate winograd_conv();
KernelTemplate direct_conv();
KernelTemplate channelwise();
KernelTemplate row_reduction();
KernelTemplate split_reduction();  ///< See row_reduction.cpp.
KernelTemplate pointwise_depthwise();
KernelTemplate squeeze_excite();
KernelTemplate prologue_conv();
KernelTemplate prologue_direct_conv();  ///< See prologue_conv.cpp.
KernelTemplate fused_rows();
KernelTemplate attention();  ///< See attention/attention.cpp.
KernelTemplate generic();

inline TemplateSet templates() {
  return {{implicit_gemm_conv(), winograd_conv(), direct_conv(), matmul(), matrix_vector(),
           channelwise(), row_reduction(), split_reduction(), pointwise_depthwise(),
           squeeze_excite(), prologue_conv(), prologue_direct_conv(), fused_rows(), attention()},
          generic()};
}

}  // namespace onnxc::gpu

#include "backends/gpu/gpu_templates.h"

namespace onnxc::gpu {

TemplateSet templates() {
  return {{implicit_gemm_conv(), winograd_conv(), direct_conv(), matmul(), matrix_vector(),
           channelwise(), row_reduction()},
          generic()};
}

}  // namespace onnxc::gpu

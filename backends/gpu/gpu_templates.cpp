#include "backends/gpu/gpu_templates.h"

#include "backends/irregular/irregular_templates.h"

namespace onnxc::gpu {

TemplateSet templates() {
  return {{implicit_gemm_conv(), winograd_conv(), direct_conv(), batched_matmul(), matrix_vector(),
           channelwise(), row_reduction(), irregular::scan(), irregular::sort(),
           irregular::scatter(), irregular::recurrence()},
          generic()};
}

}  // namespace onnxc::gpu

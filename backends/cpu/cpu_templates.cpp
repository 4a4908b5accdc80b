#include "backends/cpu/cpu_templates.h"

namespace onnxc::cpu {

TemplateSet templates() {
  return {
      {pointwise_conv(), sparse_product(), direct_conv(), winograd_conv(), winograd_integer_conv(),
       planar_conv(), depthwise_conv(), pool(), planar_pool(), column_reduction(), matmul(),
       block_matmul(), cache_product(), attention(), fused_rows(), fused_lines()},
      generic()};
}

}  // namespace onnxc::cpu

#include "backends/cpu/cpu_templates.h"

namespace onnxc::cpu {

TemplateSet templates() {
  return {{pointwise_conv(), direct_conv(), planar_conv(), depthwise_conv(), pool(), matmul()},
          generic()};
}

}  // namespace onnxc::cpu

#include "backends/cpu/cpu_templates.h"

#include "backends/irregular/irregular_templates.h"

namespace onnxc::cpu {

TemplateSet templates() {
  return {{pointwise_conv(), direct_conv(), winograd_conv(), planar_conv(), depthwise_conv(),
           pool(), matmul(), fused_rows(), fused_lines(), separate_stages(), irregular::scan(),
           irregular::sort(), irregular::scatter(), irregular::recurrence()},
          generic()};
}

}  // namespace onnxc::cpu

#include "backends/mali/mali_templates.h"

#include <algorithm>

#include "backends/gpu/gpu_templates.h"

namespace onnxc::mali {

std::vector<KernelTemplate> own_templates() {
  return {spatial_conv(), implicit_gemm_conv(), matmul(), winograd_conv(), depthwise_conv()};
}

TemplateSet templates() {
  const std::vector<KernelTemplate> through_shared_memory{
      gpu::implicit_gemm_conv(), gpu::winograd_conv(), gpu::matmul(), gpu::matrix_vector()};
  TemplateSet set = gpu::templates();
  std::erase_if(set.special, [&](const KernelTemplate& one) {
    return std::ranges::count(through_shared_memory, one.name, &KernelTemplate::name) > 0;
  });
  std::ranges::move(own_templates(), std::back_inserter(set.special));
  return set;
}

}  // namespace onnxc::mali

// A convolution as a RegisterProduct of pixels by terms with terms by filters.

#include "backends/common/anchor.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/mali/mali_templates.h"
#include "backends/mali/register_product.h"

namespace onnxc::mali {
namespace {

struct ImplicitGemmConv : RegisterProduct {
  static bool accepts(const Task& task) { return is_dense_conv(task); }
  ImplicitGemmConv(const Task& task, const Target& target)
      : RegisterProduct(task, target, gpu::conv_product(task)) {}
};

}  // namespace

KernelTemplate implicit_gemm_conv() {
  return gpu::make_gpu_template<ImplicitGemmConv>("mali_implicit_gemm_conv", 1);
}

}  // namespace onnxc::mali

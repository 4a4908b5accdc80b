// A convolution as a TiledProduct of pixels by terms with terms by filters.

#include "backends/common/anchor.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/tiled_product.h"

namespace onnxc::gpu {
namespace {

struct ImplicitGemmConv : TiledProduct {
  static bool accepts(const Task& task) { return is_dense_conv(task); }
  ImplicitGemmConv(const Task& task, const Target& target)
      : TiledProduct(task, target, conv_product(task)) {}
};

}  // namespace

KernelTemplate implicit_gemm_conv() {
  return make_gpu_template<ImplicitGemmConv>("gpu_implicit_gemm_conv", 1);
}

}  // namespace onnxc::gpu

// The two templates that are a TiledProduct and nothing more.

#include "backends/common/anchor.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/tiled_product.h"

namespace onnxc::gpu {
namespace {

struct ImplicitGemmConv : TiledProduct {
  static bool accepts(const Task& task) { return is_dense_conv(task); }
  ImplicitGemmConv(const Task& task, const Target& target)
      : TiledProduct(task, target, conv_product(task)) {}
};

struct BatchedMatMul : TiledProduct {
  static bool accepts(const Task& task) { return can_tile<MatMul>(task); }
  BatchedMatMul(const Task& task, const Target& target)
      : TiledProduct(task, target, matmul_product(task)) {}
};

}  // namespace

KernelTemplate implicit_gemm_conv() {
  return make_gpu_template<ImplicitGemmConv>("gpu_implicit_gemm", 1);
}
KernelTemplate batched_matmul() { return make_gpu_template<BatchedMatMul>("gpu_matmul", 1); }

}  // namespace onnxc::gpu

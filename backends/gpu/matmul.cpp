// A MatMul as a TiledProduct.

#include "backends/common/anchor.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/tiled_product.h"

namespace onnxc::gpu {
namespace {

struct BatchedMatMul : TiledProduct {
  static bool accepts(const Task& task) { return can_tile<MatMul>(task); }
  BatchedMatMul(const Task& task, const Target& target)
      : TiledProduct(task, target, matmul_product(task)) {}
};

}  // namespace

KernelTemplate matmul() { return make_gpu_template<BatchedMatMul>("gpu_matmul", 1); }

}  // namespace onnxc::gpu

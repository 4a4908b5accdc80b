// A MatMul as a RegisterProduct.

#include "backends/common/anchor.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/mali/mali_templates.h"
#include "backends/mali/register_product.h"

namespace onnxc::mali {
namespace {

struct BatchedMatMul : RegisterProduct {
  static bool accepts(const Task& task) { return can_tile<MatMul>(task); }
  BatchedMatMul(const Task& task, const Target& target)
      : RegisterProduct(task, target, gpu::matmul_product(task)) {}
};

}  // namespace

KernelTemplate matmul() { return gpu::make_gpu_template<BatchedMatMul>("mali_matmul", 1); }

}  // namespace onnxc::mali

#include "backends/gpu/arithmetic.h"

#include <algorithm>

#include "backends/common/anchor.h"

namespace onnxc::gpu {
namespace {

/// Data sheets give from 4 to 16 times the rate of Float32.
constexpr double kTensorSpeedup = 8;
/// A conversion and an addition.
constexpr double kInstructionsToEndRun = 2;

}  // namespace

ProductTypes product_types(const Task& task) {
  const Node& anchor = *task.anchor();
  return {factor_type(task, 0), task.body.type(anchor.inputs.back()).element,
          task.body.type(anchor.output()).element};
}

HalfMath fastest_half_math(const ProductTypes& types, const Target& target) {
  if (types.left != ElementType::Float16 || types.right != ElementType::Float16 ||
      !target.computes_halves())
    return HalfMath::Widened;
  const bool has_tensor_cores = target.has_tensor_cores();
  return has_tensor_cores ? HalfMath::TensorCores : HalfMath::Pairs;
}

Arithmetic::Arithmetic(const ProductTypes& types, const Target& target, HalfMath at_most)
    : left(types.sum), right(types.sum), sum(types.sum) {
  const HalfMath half_math = std::min(at_most, fastest_half_math(types, target));
  if (half_math != HalfMath::Widened) {
    method = half_math == HalfMath::Pairs ? Method::HalfPairs : Method::TensorCores;
    left = right = ElementType::Float16;
  } else if (byte_size(types.left) == 1 && types.right == ElementType::Int8 &&
             target.byte_dot() != ByteDot::None) {
    method = Method::ByteDots;
    left = types.left;
    right = types.right;
  } else if (sum == ElementType::Int32 && types.left != sum && types.right != sum) {
    // Before Volta, a product of 16 bits is one instruction and one of 32 bits is three.
    left = right = ElementType::Int16;
  }
}

double Arithmetic::instructions(int64_t sums, int64_t terms) const {
  const auto products = static_cast<double>(sums * terms);
  switch (method) {
    case Method::Plain: break;
    case Method::HalfPairs:
      return products / 2 + kInstructionsToEndRun * sums * ceil_div(terms, kLongestHalfRun);
    case Method::ByteDots: return products / 4;
    case Method::TensorCores: return products / kTensorSpeedup;
  }
  return products;
}

int64_t Arithmetic::registers(int64_t sums) const {
  return method == Method::HalfPairs ? sums + sums / 2 : sums;
}

Arithmetic termwise_arithmetic(const ProductTypes& types, const Target& target, int64_t run) {
  // A shorter run saves less than ending it costs.
  constexpr int64_t kShortestRun = 4;
  return {types, target, run >= kShortestRun ? HalfMath::Pairs : HalfMath::Widened};
}

}  // namespace onnxc::gpu

#include "backends/cpu/multiplier.h"

#include "backends/common/anchor.h"

namespace onnxc::cpu {
namespace {

/// A run of a convolution's terms is at least one block of channels under the whole window.
bool has_short_runs(const Task& task, int lanes) {
  constexpr int64_t kLongestRun = 8 * kTermsInHalfRun;
  return !task.anchor()->is<Conv>() ||
         lanes * element_count(taps_of(window_of(task))) <= kLongestRun;
}

}  // namespace

Multiplier::Multiplier(const Target& target)
    : target(&target), lanes(target.lanes(ElementType::Float32)) {}

Multiplier::Multiplier(const Task& task, const Target& target) : Multiplier(target) {
  using enum ElementType;
  const Value& result = task.body.values[task.anchor()->output()];
  lhs = factor_type(task, 0);
  rhs = factor_type(task, 1);
  sum = result.type.element;
  const bool is_matmul = task.anchor()->is<MatMul>();
  if (result.layout.is_blocked()) lanes = result.layout.channel_block;
  // In a plain Conv the weights are the scalars, and they are not packed for dot products.
  if (!is_matmul && !result.layout.is_blocked()) return;

  if (lhs == Float16 && rhs == Float16 && target.computes_halves()) {
    if (is_matmul) lanes = target.lanes(Float16);
    if (has_short_runs(task, lanes)) sum = Float16;
  } else if (rhs == Int8 && target.byte_dot() != ByteDot::None &&
             lhs == (target.byte_dot() == ByteDot::OfInt8 ? Int8 : UInt8)) {
    terms_at_a_time = 4;
  } else if (sum == Int32 && byte_size(lhs) <= 2 && byte_size(rhs) <= 2) {
    if (target.kind_traits().has_int16_pair_dot)
      terms_at_a_time = 2;
    else if (is_matmul)
      lanes = target.lanes(Int16);  // One load of weights then serves two registers.
  }
}

Expr Multiplier::multiply_add(const Expr& lhs, const Expr& rhs, const Expr& sum) const {
  if (terms_at_a_time == 4) return dot_add(lhs, rhs, sum);
  if (terms_at_a_time == 2)
    return dot_add(cast(lhs, ElementType::Int16), cast(rhs, ElementType::Int16), sum);
  return mul_add(cast(lhs, sum.element()), cast(rhs, sum.element()), sum);
}

}  // namespace onnxc::cpu

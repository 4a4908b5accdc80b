#pragma once

#include "ir/target.h"
#include "ir/task.h"

namespace onnxc::cpu {

/// How a core multiplies and adds a task's factors. It is all that a template knows of precision.
///
///     factors              sums      instruction                terms at a time
///     float32, float16     float32   FMA                        1
///     float16              float16   FMLA.8H                    1
///     8-bit                int32     vpdpbusd, sdot             4
///     int16 by 8 or 16     int32     pmaddwd, or smlal on ARM   2, or 1
struct Multiplier {
  /// Of Float32, on the target's vectors.
  explicit Multiplier(const Target& target);
  /// For the task's anchor, a Conv or MatMul.
  Multiplier(const Task& task, const Target& target);

  /// `sum` with the products of `terms_at_a_time` terms added. `lhs` has one factor for each term,
  /// and `rhs` as many for each lane.
  Expr multiply_add(const Expr& lhs, const Expr& rhs, const Expr& sum) const;

  /// The registers that a vector of sums takes.
  int64_t registers_per_vector() const {
    return ceil_div(int64_t{lanes} * byte_size(sum), target->vector_bytes);
  }

  const Target* target;
  /// As they are stored.
  ElementType lhs = ElementType::Float32;
  ElementType rhs = ElementType::Float32;
  ElementType sum = ElementType::Float32;
  int terms_at_a_time = 1;
  /// Of a vector of sums, and in a block of channels.
  int lanes;
};

/// A sum in Float16 is added to one in Float32 after about this many terms. That bounds its error
/// near 0.2%, and costs a twelfth of the speed.
constexpr int64_t kTermsInHalfRun = 64;

}  // namespace onnxc::cpu

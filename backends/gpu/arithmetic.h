#pragma once

// How a GPU's threads multiply factors that may be narrower than their sums.

#include "ir/target.h"
#include "ir/task.h"

namespace onnxc::gpu {

/// The types in which a product's sides are stored, and that of its sums.
struct ProductTypes {
  ElementType left = ElementType::Float32;
  ElementType right = ElementType::Float32;
  ElementType sum = ElementType::Float32;
};

/// Of the task's anchor.
ProductTypes product_types(const Task& task);

/// The ways to multiply Float16, from the one that every GPU has to the fastest.
enum class HalfMath { Widened, Pairs, TensorCores };

HalfMath fastest_half_math(const ProductTypes& types, const Target& target);

/// The most terms that are summed in Float16. The rounding error of such a run is a few times that
/// of storing its result.
constexpr int64_t kLongestHalfRun = 32;

struct Arithmetic {
  enum class Method {
    Plain,        ///< One multiply-add of the sums' type for each product.
    HalfPairs,    ///< Two in one instruction, in runs that are then added in Float32.
    ByteDots,     ///< Four terms in one instruction.
    TensorCores,  ///< See Mma.
  };

  /// The fastest that the target has for these types, but for Float16 no faster than `at_most`.
  Arithmetic(const ProductTypes& types, const Target& target, HalfMath at_most);

  /// In 32 bits of either factor.
  int terms_in_word() const { return 4 / byte_size(left); }
  /// The time that a thread's `sums` take for `terms`, in multiply-adds of Float32.
  double instructions(int64_t sums, int64_t terms) const;
  int64_t registers(int64_t sums) const;

  Method method = Method::Plain;
  // The types to which the factors are converted, which are of one size.
  ElementType left;
  ElementType right;
  ElementType sum;
};

/// For a thread that multiplies term by term, `run` of them without a branch between.
Arithmetic termwise_arithmetic(const ProductTypes& types, const Target& target, int64_t run);

}  // namespace onnxc::gpu

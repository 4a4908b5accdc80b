#pragma once

// How a GPU's threads multiply factors that may be narrower than their sums.

#include <array>
#include <functional>
#include <vector>

#include "ir/kernel_builder.h"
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
    TensorCores,  ///< See MultiplyTiles.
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

/// Lanes `first`, `first + stride` and so on, to the end.
Expr lanes_apart(const Expr& vector, int first, int stride);
/// The vectors end to end. They are of one type, and a power of two in number.
Expr concatenated(std::vector<Expr> vectors);
/// The lanes of a row-major matrix of `rows`, column by column.
Expr transposed(const Expr& matrix, int rows);

/// The vectors of sums that a thread keeps in registers.
class ThreadSums {
 public:
  ThreadSums(KernelBuilder& b, const Arithmetic& arithmetic, int64_t count, int lanes);

  /// Adds one term's products, lane by lane. `left` may be a scalar.
  void add(int64_t number, const Expr& left, const Expr& right);
  /// Adds a term for each lane of `left`. `right` has all those terms for one lane of the sums
  /// after another.
  void add_terms(int64_t number, const Expr& left, const Expr& right);
  /// Must follow at most kLongestHalfRun terms, and the last.
  void end_run();

  /// A run may overflow where the sum would not. If any sum is not finite, this replaces each by
  /// `in_float32(number)`, which is emitted once and need not be fast.
  void mend_overflows(const std::function<Expr(const Expr& number)>& in_float32);

  Expr read(int64_t number) const { return b_.read(totals_[number]); }
  void assign(int64_t number, const Expr& value) { b_.assign(totals_[number], value); }

 private:
  KernelBuilder& b_;
  Arithmetic arithmetic_;
  int lanes_;
  std::vector<VariableId> totals_;
  std::vector<VariableId> runs_;  ///< Only for HalfPairs.
};

/// The sum in Float32, by rolled loops, of the product of the `factors` at each point of `terms`.
Expr sum_widened(KernelBuilder& b, const Shape& terms, int lanes,
                 const std::function<std::array<Expr, 2>(const Coordinates&)>& factors);

}  // namespace onnxc::gpu

#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/contraction/arithmetic.h"
#include "ir/kernel_builder.h"

namespace onnxc {

/// The extents of a tile of accumulators.
struct TileShape {
  int64_t rows = 1;
  int64_t vectors = 1;

  int64_t size() const { return rows * vectors; }
};

/// The tile of C that a thread keeps in registers while K passes by. It starts at zero.
///
///                vector 0   vector 1
///               [ B ..... ][ B ..... ]
///     row 0  A  [ C ..... ][ C ..... ]
///     row 1  A  [ C ..... ][ C ..... ]
///
/// Under HalfPartialSums the products go to a second tile, of Float16. The caller then flushes that
/// into the first every few steps along K, and at the end redoes what has overflowed.
/// Under MatrixDotProduct each register holds a square of two rows by two columns.
class Accumulators {
 public:
  /// Each partial sum spans `vectors_in_partial_sum` neighbouring vectors of a row.
  Accumulators(KernelBuilder& b, const Arithmetic& arithmetic, TileShape shape, int lanes,
               int vectors_in_partial_sum = 1);

  const Arithmetic& arithmetic() const { return arithmetic_; }
  TileShape shape() const { return shape_; }
  /// Returns how many neighbouring vectors one operand of B must span.
  int vectors_in_operand() const { return vectors_in_operand_; }
  /// Returns a view of the same registers that does without partial sums.
  Accumulators widened() const;

  /// Adds `a * b` lane by lane. `a` may be a scalar.
  void add_product(int64_t row, int64_t vector, const Expr& a, const Expr& b);
  /// Takes a step along K for each lane of `a`. `b` holds that many elements for each column, one
  /// column after another.
  void add_dot_product(int64_t row, int64_t vector, const Expr& a, const Expr& b);
  /// Adds the dot product of each row's operand in `a` with each vector's of B. Each of the latter
  /// is used up as soon as it is loaded, which saves registers.
  void add_outer_product(std::span<const Expr> a, const std::function<Expr(int64_t vector)>& b);

  /// Adds a MatrixDotProduct to `row`, which is even, and to the next. `a` holds both rows.
  void add_matrix_product(int64_t row, int64_t vector, const Expr& a, const Expr& b);

  /// Adds the partial sums, if there are any, to the accumulators, and starts new ones.
  void flush_partial_sums();
  /// A partial sum, or an operand that was rounded to Float16, may overflow where the whole sum
  /// would not. If any accumulator is not finite after the last flush, this replaces them all by
  /// `in_float32`, which need not be fast.
  void redo_overflows(const std::function<Expr(const Expr& row, const Expr& vector)>& in_float32);

  Expr read(int64_t row, int64_t vector) const;
  /// `value` must be `read(row, vector)` with products added.
  void advance(int64_t row, int64_t vector, const Expr& value) {
    b_.assign(totals_[index(row, vector)], value, Update::AddProduct);
  }
  /// Multiplies a row by a scalar. No partial sum may be pending.
  void scale_row(int64_t row, const Expr& factor);

 private:
  int64_t index(int64_t row, int64_t vector) const { return row * shape_.vectors + vector; }
  bool has_squares() const { return arithmetic_.method == Arithmetic::Method::MatrixDotProduct; }
  std::span<const VariableId> squares_of(int64_t row, int64_t vector) const {
    return std::span(totals_).subspan(index(row / 2, vector) * lanes_ / 2, lanes_ / 2);
  }

  KernelBuilder& b_;
  Arithmetic arithmetic_;
  TileShape shape_;
  int lanes_;
  int vectors_in_operand_;
  std::vector<VariableId> totals_;
  std::vector<VariableId> partial_sums_;
};

}  // namespace onnxc

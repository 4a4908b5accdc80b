#include "frontend/ops/determinant.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

struct Elimination {
  ValueId factor;  ///< Each matrix has one factor: its pivot, negated if rows were swapped.
  ValueId rest;    ///< The remaining submatrices are [matrices, n - 1, n - 1].
};

/// Does one step of Gaussian elimination on [matrices, n, n], with the largest pivot in column 0.
Elimination eliminate_first_column(OpBuilder& b, ValueId matrices) {
  const Shape shape = b.shape(matrices);
  const ValueId sizes = unary(b, slice_at(b, matrices, 2, 0), [](const Expr& x) { return abs(x); });
  const ValueId rows = index_of_extreme(b, Combiner::Max, sizes, 1);
  const auto pivot_row = [&](const Expr& matrix) {
    return cast(b.read(rows, {matrix, 0}), ElementType::Index);
  };
  const ValueId factor = b.map({shape[0]}, [&](const Coordinates& at) {
    const Expr pivot = b.read(matrices, {at[0], pivot_row(at[0]), 0});
    return select(equal(pivot_row(at[0]), 0), pivot, -pivot);
  });
  const ValueId rest = b.map({shape[0], shape[1] - 1, shape[2] - 1}, [&](const Coordinates& at) {
    const auto entry = [&](const Expr& row, const Expr& column) {
      return b.read(matrices, {at[0], row, column});
    };
    const Expr top = pivot_row(at[0]);
    const Expr row = select(equal(at[1] + 1, top), 0, at[1] + 1);
    const Expr multiple = select(equal(entry(top, 0), 0), 0, entry(row, 0) / entry(top, 0));
    return entry(row, at[2] + 1) - multiple * entry(top, at[2] + 1);
  });
  return {factor, rest};
}

}  // namespace

ValueId determinant_of(OpBuilder& b, ValueId x) {
  constexpr int64_t kMostRows = 128;  // Each row costs a few kernels.
  Shape batch = b.shape(x);
  require(batch.size() >= 2, "the input must hold square matrices");
  const int64_t rows =
      b.equate(batch.back(), batch[batch.size() - 2], {"the input must hold square matrices"})
          .fixed();
  if (rows > kMostRows)
    throw Unsupported("the matrices have {} rows, and at most {} are supported", rows, kMostRows);
  batch.resize(batch.size() - 2);
  ValueId rest = b.reshape(x, {element_count(batch), rows, rows});
  ValueId product = filled(b, {element_count(batch)}, literal(b.type(x).element, 1));
  for (int64_t row = 0; row < rows; ++row) {
    const Elimination step = eliminate_first_column(b, rest);
    product = binary(b, product, step.factor, Op::Mul);
    rest = step.rest;
  }
  return b.reshape(product, batch);
}

}  // namespace onnxc

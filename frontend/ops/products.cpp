#include "frontend/ops/products.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

/// Multiplies two tensors that both have at least two axes.
ValueId product_of_matrices(FixedBuilder& b, ValueId lhs, ValueId rhs) {
  FixedShape left = b.shape(lhs);
  FixedShape right = b.shape(rhs);
  int64_t& columns = left.back();
  int64_t& rows = right[right.size() - 2];
  require(columns == rows, "the left matrix has {} columns, but the right one has {} rows", columns,
          rows);
  if (columns > 0) return b.matmul(lhs, rhs);
  columns = rows = 1;
  return filled(b, broadcast_fixed(left, right), literal(b.type(lhs).element, 0));
}

}  // namespace

ValueId matrix_product(FixedBuilder& b, ValueId lhs, ValueId rhs) {
  const FixedShape left = b.shape(lhs);
  const FixedShape right = b.shape(rhs);
  require(!left.empty() && !right.empty(), "the factors must be vectors or matrices, not scalars");
  const ValueId rows = left.size() == 1 ? b.reshape(lhs, {1, left[0]}) : lhs;
  const ValueId columns = right.size() == 1 ? b.reshape(rhs, {right[0], 1}) : rhs;
  const ValueId result = product_of_matrices(b, rows, columns);
  FixedShape shape = b.shape(result);
  if (left.size() == 1) shape.erase(shape.end() - 2);
  if (right.size() == 1) shape.pop_back();
  return b.reshape(result, shape);
}

ValueId gemm_factor(OpContext& op, ValueId matrix, std::string_view transpose_flag) {
  require(op.b.type(matrix).rank() == 2, "the factors must be matrices, but one has the shape {}",
          to_string(op.b.shape(matrix)));
  return op.flag(transpose_flag) ? transposed(op.b, matrix, {1, 0}) : matrix;
}

}  // namespace onnxc

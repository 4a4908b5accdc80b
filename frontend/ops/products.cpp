#include "frontend/ops/products.h"

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

/// Multiplies two tensors that both have at least two axes.
ValueId product_of_matrices(OpBuilder& b, ValueId lhs, ValueId rhs, FactorRounding rounding) {
  const Shape left = b.shape(lhs);
  const Shape right = b.shape(rhs);
  const Extent& rows = right[right.size() - 2];
  const Message mismatch("the left matrix has {} columns, but the right one has {} rows",
                         left.back(), rows);
  const Extent depth = b.equate(left.back(), rows, mismatch);
  const Shape batch = b.broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto stack_of = [](Shape shape, const Extent& height, const Extent& width) {
    shape.insert(shape.end(), {height, width});
    return shape;
  };
  const Extent& height = left[left.size() - 2];
  if (depth == 0)
    return filled(b, stack_of(batch, height, right.back()), literal(b.type(lhs).element, 0));
  lhs = b.aligned(lhs, stack_of(batch, height, depth));
  rhs = b.aligned(rhs, stack_of(batch, depth, right.back()));
  if (rounding == FactorRounding::None) return b.matmul(lhs, rhs);
  return b.add(MatMul{rounding}, {lhs, rhs},
               {b.type(lhs).element, stack_of(batch, height, right.back())});
}

ValueId scaled(OpBuilder& b, ValueId x, float factor) {
  if (factor == 1) return x;
  if (is_float(b.type(x).element))
    return unary(b, x, [&](const Expr& element) { return element * factor; });
  if (!(std::abs(factor) <= INT16_MAX) || factor != std::floor(factor))
    throw Unsupported("for integers alpha and beta must be small whole numbers, but one is {}",
                      factor);
  return unary(b, x, [&](const Expr& element) { return element * static_cast<int>(factor); });
}

}  // namespace

ValueId matrix_product(OpBuilder& b, ValueId lhs, ValueId rhs, FactorRounding rounding) {
  const Shape left = b.shape(lhs);
  const Shape right = b.shape(rhs);
  require(!left.empty() && !right.empty(), "the factors must be vectors or matrices, not scalars");
  const ValueId rows = left.size() == 1 ? b.reshape(lhs, {1, left[0]}) : lhs;
  const ValueId columns = right.size() == 1 ? b.reshape(rhs, {right[0], 1}) : rhs;
  const ValueId result = product_of_matrices(b, rows, columns, rounding);
  Shape shape = b.shape(result);
  if (left.size() == 1) shape.erase(shape.end() - 2);
  if (right.size() == 1) shape.pop_back();
  return b.reshape(result, shape);
}

ValueId gemm_factor(OpContext& op, ValueId matrix, std::string_view transpose_flag) {
  require(op.b.type(matrix).rank() == 2, "the factors must be matrices, but one has the shape {}",
          to_string(op.b.shape(matrix)));
  return op.flag(transpose_flag) ? transposed(op.b, matrix, {1, 0}) : matrix;
}

ValueId general_product(OpContext& op, ValueId lhs) {
  OpBuilder& b = op.b;
  b.set_label("");
  const ValueId rhs = gemm_factor(op, op.input_like(1, lhs), "transB");
  b.set_label("matmul");
  ValueId result = matrix_product(b, lhs, rhs);

  b.set_label("");
  result = scaled(b, result, op.floating("alpha", 1));
  const float beta = op.floating("beta", 1);
  if (!op.has_input(2)) return result;
  const ValueId bias = b.broadcastable(op.input_like(2, lhs), b.shape(result), "bias");
  return beta == 0 ? result : binary(b, result, scaled(b, bias, beta), Op::Add);
}

}  // namespace onnxc

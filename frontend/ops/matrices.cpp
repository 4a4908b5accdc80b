#include "frontend/ops/formulas.h"

namespace onnxc {
namespace {

/// Both have at least two axes.
ValueId product(GraphBuilder& b, ValueId lhs, ValueId rhs) {
  Shape left = b.shape(lhs);
  Shape right = b.shape(rhs);
  int64_t& columns = left.back();
  int64_t& rows = right[right.size() - 2];
  require(columns == rows, "the left matrix has {} columns, but the right one has {} rows", columns,
          rows);
  b.set_label("matmul");
  if (columns > 0) return b.matmul(lhs, rhs);
  columns = rows = 1;
  return filled(b, broadcast_shapes(left, right), literal(b.type(lhs).element, 0));
}

/// As numpy's: a vector is a matrix of one row on the left, and of one column on the right.
Results matmul(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId lhs = op.input(0, Types::Number);
  const ValueId rhs = op.input_like(1, lhs);
  const Shape left = b.shape(lhs);
  const Shape right = b.shape(rhs);
  require(!left.empty() && !right.empty(), "the factors must be vectors or matrices, not scalars");
  b.set_label("matmul");
  const ValueId rows = left.size() == 1 ? b.reshape(lhs, {1, left[0]}) : lhs;
  const ValueId columns = right.size() == 1 ? b.reshape(rhs, {right[0], 1}) : rhs;
  const ValueId result = product(b, rows, columns);
  Shape shape = b.shape(result);
  if (left.size() == 1) shape.erase(shape.end() - 2);
  if (right.size() == 1) shape.pop_back();
  return b.reshape(result, shape);
}

ValueId scaled(GraphBuilder& b, ValueId x, float factor) {
  if (factor == 1) return x;
  if (!is_float(b.type(x).element))
    throw Unsupported("for integers alpha and beta must be 1, but one is {}", factor);
  return unary(b, x, [&](const Expr& element) { return element * factor; });
}

ValueId gemm_factor(OpContext& op, ValueId matrix, std::string_view transpose_flag) {
  require(op.b.type(matrix).rank() == 2, "the factors must be matrices, but one has the shape {}",
          to_string(op.b.shape(matrix)));
  return op.flag(transpose_flag) ? transposed(op.b, matrix, {1, 0}) : matrix;
}

Results gemm(OpContext& op) {
  GraphBuilder& b = op.b;
  if (op.opset() < 7) op.ignore_attribute("broadcast");  // It only permits what is now the rule.
  b.set_label("");
  const ValueId lhs = gemm_factor(op, op.input(0, Types::Number), "transA");
  const ValueId rhs = gemm_factor(op, op.input_like(1, lhs), "transB");
  ValueId result = product(b, lhs, rhs);

  b.set_label("");
  result = scaled(b, result, op.real("alpha", 1));
  const float beta = op.real("beta", 1);
  if (!op.has_input(2)) return result;
  const ValueId bias = op.input_like(2, lhs);
  require_broadcasts_to(b, bias, b.shape(result), "bias");
  return beta == 0 ? result : binary(b, result, scaled(b, bias, beta), Op::Add);
}

}  // namespace

OperatorFamily matrix_operators() {
  return {"Matrices",
          {
              {"Gemm", 1, gemm, "Integers only with `alpha` and `beta` of 1"},
              {"MatMul", 1, matmul},
          }};
}

}  // namespace onnxc

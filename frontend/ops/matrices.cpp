#include <cmath>

#include "frontend/ops/determinant.h"
#include "frontend/ops/einsum.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/products.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

Results matmul(OpContext& op) {
  const ValueId lhs = op.input(0, Types::Number);
  op.b.set_label("matmul");
  return matrix_product(op.b, lhs, op.input_like(1, lhs));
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

/// From opset 29 on, Gemm's first factor may also be a vector or a stack of matrices.
ValueId read_gemm_rows(OpContext& op) {
  const ValueId rows = op.input(0, Types::Number);
  if (op.opset() < 29) return gemm_factor(op, rows, "transA");
  const int rank = op.b.type(rows).rank();
  Axes order = axes_between(0, rank);
  if (op.flag("transA") && rank > 1) std::swap(order[rank - 2], order[rank - 1]);
  return transposed(op.b, rows, order);
}

Results gemm(OpContext& op) {
  OpBuilder& b = op.b;
  if (op.opset() < 7) op.ignore_attribute("broadcast");  // Later opsets always broadcast.
  b.set_label("");
  const ValueId lhs = read_gemm_rows(op);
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

Results determinant(OpContext& op) { return determinant_of(op.b, op.input(0, Types::Float)); }

Results einsum(OpContext& op) {
  return einstein_sum(op.b, op.attribute<std::string>("equation"), op.all_inputs(Types::Number));
}

}  // namespace

OperatorFamily matrix_operators() {
  return {"Matrices",
          {
              {"Det", 11, determinant, "At most 128 rows"},
              {"Einsum", 12, einsum, "At most 64 operands"},
              {"Gemm", 1, gemm, "Integers only with whole `alpha` and `beta`"},
              {"MatMul", 1, matmul},
          }};
}

}  // namespace onnxc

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
  if (op.opset() < 7) op.ignore_attribute("broadcast");  // Later opsets always broadcast.
  op.b.set_label("");
  return general_product(op, read_gemm_rows(op));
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

#include "frontend/ops/determinant.h"
#include "frontend/ops/einsum.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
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

/// Multiplies each row by the matrices of the groups that it selects, as a mixture of experts does.
/// Each sum reads its matrix where it lies, so the groups that no row selects cost nothing.
Results grouped_matmul(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId rows = op.input(0, Types::Float);
  const ValueId weights = op.input_like(1, rows);
  const ValueId selections = op.input(2, Types::Integer);
  require(b.type(rows).rank() == 2 && b.type(weights).rank() == 3 && b.type(selections).rank() == 2,
          "the input and the indices must be matrices, and the weights a stack of matrices");
  const bool is_transposed = op.flag("transB");
  Shape stack = b.shape(weights);
  if (is_transposed) std::swap(stack[1], stack[2]);
  const Extent depth =
      b.equate(b.shape(rows)[1], stack[1],
               {"the rows have {} entries, but the weights expect {}", b.shape(rows)[1], stack[1]});
  const Extent count =
      b.equate(b.shape(rows)[0], b.shape(selections)[0],
               {"there are {} rows, but indices for {}", b.shape(rows)[0], b.shape(selections)[0]});
  require_indexable(b, stack[0]);
  op.check_indices(selections, {"group indices", {0, stack[0] - 1}});
  const auto group_at = [&](const Coordinates& at) {
    return cast(b.read(selections, {at[0], at[1]}), ElementType::Index);
  };

  const Shape shape = {count, b.shape(selections)[1], stack[2]};
  const ValueId sums =
      b.reduce(Combiner::Sum, shape, {depth}, [&](const Coordinates& at, const Coordinates& k) {
        Coordinates entry = {group_at(at), k[0], at[2]};
        if (is_transposed) std::swap(entry[1], entry[2]);
        return b.read(rows, {at[0], k[0]}) * b.read(weights, entry);
      });
  if (!op.has_input(3)) return sums;
  const Shape biases = {stack[0], stack[2]};
  const ValueId bias =
      b.conform(op.input_like(3, rows), biases, {"the bias must have the shape {}", biases});
  b.set_label("");
  return b.map(shape, [&](const Coordinates& at) {
    return b.read(sums, at) + b.read(bias, {group_at(at), at[2]});
  });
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
              {"GroupedMatMul", 29, grouped_matmul},
              {"MatMul", 1, matmul},
          }};
}

}  // namespace onnxc

#include <cmath>

#include "frontend/ops/einsum.h"
#include "frontend/ops/formulas.h"

namespace onnxc {
namespace {

Results matmul(OpContext& op) {
  const ValueId lhs = op.input(0, Types::Number);
  op.b.set_label("matmul");
  return matrix_product(op.b, lhs, op.input_like(1, lhs));
}

ValueId scaled(GraphBuilder& b, ValueId x, float factor) {
  if (factor == 1) return x;
  if (is_float(b.type(x).element))
    return unary(b, x, [&](const Expr& element) { return element * factor; });
  if (!(std::abs(factor) <= INT16_MAX) || factor != std::floor(factor))
    throw Unsupported("for integers alpha and beta must be small whole numbers, but one is {}",
                      factor);
  return unary(b, x, [&](const Expr& element) { return element * static_cast<int>(factor); });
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
  b.set_label("matmul");
  ValueId result = matrix_product(b, lhs, rhs);

  b.set_label("");
  result = scaled(b, result, op.real("alpha", 1));
  const float beta = op.real("beta", 1);
  if (!op.has_input(2)) return result;
  const ValueId bias = op.input_like(2, lhs);
  require_broadcasts_to(b, bias, b.shape(result), "bias");
  return beta == 0 ? result : binary(b, result, scaled(b, bias, beta), Op::Add);
}

Results einsum(OpContext& op) {
  return einstein_sum(op.b, op.attribute<std::string>("equation"), op.all_inputs(Types::Number));
}

struct Elimination {
  ValueId factor;  ///< [matrices]: the pivot, negated if it took a swap of rows.
  ValueId rest;    ///< [matrices, n - 1, n - 1].
};

/// One step of Gaussian elimination on [matrices, n, n], with the largest pivot in column 0.
Elimination eliminate_first_column(GraphBuilder& b, ValueId matrices) {
  const Shape shape = b.shape(matrices);
  const ValueId sizes = unary(b, slice_at(b, matrices, 2, 0), [](const Expr& x) { return abs(x); });
  const ValueId rows = place_of_extreme(b, Combiner::Max, sizes, 1);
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

Results determinant(OpContext& op) {
  constexpr int64_t kMostRows = 128;  // Each takes a few kernels.
  GraphBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Float);
  Shape batch = b.shape(x);
  require(batch.size() >= 2 && batch.back() == batch[batch.size() - 2],
          "the input must hold square matrices");
  const int64_t rows = batch.back();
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

}  // namespace

OperatorFamily matrix_operators() {
  return {"Matrices",
          {
              {"Det", 11, determinant, "At most 128 rows"},
              {"Einsum", 12, einsum},
              {"Gemm", 1, gemm, "Integers only with whole `alpha` and `beta`"},
              {"MatMul", 1, matmul},
          }};
}

}  // namespace onnxc

// A MatMul on the tiles of TiledProduct. A constant right side is packed; any other is read in
// place.

#include "backends/common/anchor.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/tiled_product.h"

#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

MatrixProduct matmul_as_product(const Task& task) {
  const MatMulGeometry matmul(task);
  MatrixProduct product{
      .batch = matmul.batch,
      .rows = matmul.rows,
      .terms = matmul.terms,
      .columns = matmul.columns,
      .lhs =
          [=](TaskAccess& access, const Coordinates& batch, const Expr& row, const Expr& term) {
            return access.load(matmul.lhs, matrix_coordinates(matmul.lhs_shape, batch, row, term));
          },
      .rhs =
          [=](TaskAccess& access, const Coordinates& batch, const Expr& term, const Expr& columns) {
            return access.load(matmul.rhs,
                               matrix_coordinates(matmul.rhs_shape, batch, term, columns));
          },
      .output_at = [](const Coordinates& batch, const Expr& row,
                      const Expr& columns) { return joined(batch, {row, columns}); },
  };
  if (task.body.values[matmul.rhs].constant) {
    product.weights = right_matrices(task);
    product.matrix = [=](const Coordinates& batch) {
      return matrix_number(matmul.rhs_shape, batch);
    };
  }
  return product;
}

struct TiledMatMul : TiledProduct {
  static bool accepts(const Task& task) { return can_tile<MatMul>(task); }
  TiledMatMul(const Task& task, const Target& target)
      : TiledProduct(task, target, matmul_as_product(task)) {}
};

}  // namespace

KernelTemplate matmul() { return make_template<TiledMatMul>("matmul", 1); }

}  // namespace onnxc::cpu

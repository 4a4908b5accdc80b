// A MatMul on the tiles of TiledProduct. A constant right side is packed; any other is read in
// place.

#include "backends/common/anchor.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/tiled_product.h"

#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

MatrixProduct matmul_as_product(const Task& task) {
  const ValueId lhs = task.anchor()->inputs[0];
  const ValueId rhs = task.anchor()->inputs[1];
  const Shape& left = task.body.shape(lhs);
  const Shape& right = task.body.shape(rhs);
  const Shape& output = task.result().type.shape;

  MatrixProduct product{
      .batch = Shape(output.begin(), output.end() - 2),
      .rows = output[output.size() - 2],
      .terms = left.back(),
      .columns = output.back(),
      .lhs =
          [=](TaskAccess& access, const Coordinates& batch, const Expr& row, const Expr& term) {
            return access.load(lhs, matrix_coordinates(left, batch, row, term));
          },
      .rhs =
          [=](TaskAccess& access, const Coordinates& batch, const Expr& term, const Expr& columns) {
            return access.load(rhs, matrix_coordinates(right, batch, term, columns));
          },
      .output_at = [](const Coordinates& batch, const Expr& row,
                      const Expr& columns) { return joined(batch, {row, columns}); },
  };
  if (task.body.values[rhs].constant) {
    product.weights = right_matrices(task);
    product.matrix = [=](const Coordinates& batch) { return matrix_number(right, batch); };
  }
  return product;
}

struct TiledMatMul : TiledProduct {
  static bool accepts(const Task& task) { return has_anchor<MatMul>(task); }
  TiledMatMul(const Task& task, const Target& target)
      : TiledProduct(task, target, matmul_as_product(task)) {}
};

}  // namespace

KernelTemplate matmul() { return make_template<TiledMatMul>("matmul", 1); }

}  // namespace onnxc::cpu

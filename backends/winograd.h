#pragma once

// Winograd's F(m, 3): m outputs of a filter with 3 taps from m + 2 products, where the plain way
// takes 3m. In two dimensions each transform is applied to the rows of a tile and then to its
// columns.

#include <vector>

#include "ir/kernel_builder.h"
#include "ir/tensor.h"

namespace onnxc {

class Winograd {
 public:
  /// `outputs` is m: 2 or 4.
  explicit Winograd(int64_t outputs);

  int64_t outputs() const { return std::ssize(output_); }
  /// The side of an input tile, and of a tile of products.
  int64_t side() const { return std::ssize(input_); }

  // Tiles are row-major.
  std::vector<Expr> transform_input(const std::vector<Expr>& tile) const {
    return transform(input_, tile);
  }
  std::vector<Expr> transform_output(const std::vector<Expr>& products) const {
    return transform(output_, products);
  }

  /// Gives the element of a tile at a row and a column.
  using TileElement = std::function<Expr(int64_t row, int64_t column)>;
  // One row of the above, which asks only for the elements that it needs, and holds few at a time.
  std::vector<Expr> transform_input_row(KernelBuilder& b, int64_t row,
                                        const TileElement& tile) const {
    return transform_row(b, input_, row, tile);
  }
  std::vector<Expr> transform_output_row(KernelBuilder& b, int64_t row,
                                         const TileElement& products) const {
    return transform_row(b, output_, row, products);
  }
  /// How many elements that asks for, over all rows.
  int64_t input_row_reads() const { return row_reads(input_); }
  int64_t output_row_reads() const { return row_reads(output_); }

  /// [K, C, 3, 3] to [side * side, C, K], computed in double.
  Tensor transform_weights(const Tensor& weights) const;

 private:
  using Matrix = std::vector<std::vector<double>>;
  static std::vector<Expr> transform(const Matrix& matrix, const std::vector<Expr>& tile);
  static std::vector<Expr> transform_row(KernelBuilder& b, const Matrix& matrix, int64_t row,
                                         const TileElement& tile);
  static int64_t row_reads(const Matrix& matrix);

  Matrix input_;
  Matrix weight_;
  Matrix output_;
};

}  // namespace onnxc

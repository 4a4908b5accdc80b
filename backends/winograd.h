#pragma once

// Winograd's F(m, 3): m outputs of a filter with 3 taps from m + 2 products, where the plain way
// takes 3m. In two dimensions each transform is applied to the rows of a tile and then to its
// columns.

#include <vector>

#include "ir/expr.h"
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
  /// [K, C, 3, 3] to [side * side, C, K], computed in double.
  Tensor transform_weights(const Tensor& weights) const;

 private:
  using Matrix = std::vector<std::vector<double>>;
  static std::vector<Expr> transform(const Matrix& matrix, const std::vector<Expr>& tile);

  Matrix input_;
  Matrix weight_;
  Matrix output_;
};

}  // namespace onnxc

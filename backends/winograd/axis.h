#pragma once

// Winograd's F(m, r) along one axis: m outputs of a filter with r taps from m + r - 1 products,
// where direct convolution takes m * r. The inputs and the taps are each turned into the values of
// a polynomial at some points, those are multiplied, and the outputs are a combination of the
// products.

#include <functional>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// The two transforms that kernels compute. The third, of the weights, is made while compiling.
enum class WinogradTransform { Input, Output };

class WinogradAxis {
 public:
  using Matrix = std::vector<std::vector<double>>;
  using Elements = std::function<Expr(int64_t index)>;
  static constexpr int64_t kLongestSide = 12;

  /// With one output or one tap this is direct convolution. The side is at most kLongestSide.
  WinogradAxis(int64_t outputs, int64_t taps);

  int64_t outputs() const { return std::ssize(output_); }
  int64_t taps() const { return std::ssize(weight_.front()); }
  /// Returns the number of inputs, which is also that of products.
  int64_t side() const { return std::ssize(input_); }

  /// Transforms `side()` inputs or products, which it asks for in order.
  std::vector<Expr> transform(WinogradTransform transform, const Elements& element) const;
  /// Inverts the weights' transform. It asks for only `taps()` of the transformed weights.
  std::vector<Expr> recover_taps(const Elements& transformed) const;

  // Each matrix has a row for each result of its transform.
  const Matrix& input_matrix() const { return input_; }
  const Matrix& weight_matrix() const { return weight_; }
  const Matrix& output_matrix() const { return output_; }

  /// Returns how many times larger the rounding error is than direct convolution's, on random data.
  /// Over two axes the factors multiply.
  double error_growth() const;
  /// Returns the most by which the input transform can enlarge a magnitude.
  double input_gain() const;

 private:
  std::vector<Expr> transform_inputs(const std::vector<Expr>& inputs) const;
  std::vector<Expr> transform_products(const std::vector<Expr>& products) const;

  Matrix input_;
  Matrix weight_;
  Matrix output_;
  Matrix recovery_;
  /// From this product on, `pairs_` pairs follow, each for a point and its negative.
  size_t first_pair_ = 0;
  size_t pairs_ = 0;
};

/// Returns the sum of `coefficients[i] * values[i]`, with no work for zeros and ones.
Expr weighted_sum(const std::vector<double>& coefficients, const std::vector<Expr>& values);

}  // namespace onnxc

#pragma once

// Winograd's F(m, r) along one axis: m outputs of a filter with r taps from m + r - 1 products,
// where direct convolution takes m * r. The inputs and the taps are each turned into the values of
// a polynomial at some points, those are multiplied, and the outputs are a combination of the
// products.

#include <functional>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

/// The two transforms that kernels compute. The third, of the weights, is a plain matrix.
enum class WinogradTransform { Input, Output };

class WinogradAxis {
 public:
  using Matrix = std::vector<std::vector<double>>;
  using Elements = std::function<Expr(int64_t index)>;
  static constexpr int64_t kLongestSide = 12;
  static constexpr int64_t kLongestExactSide = 6;

  /// With one output or one tap this is direct convolution. The side is at most kLongestSide.
  WinogradAxis(int64_t outputs, int64_t taps);
  /// Returns transforms for integers, which round nothing: exact_axis.cpp says how. Unless there is
  /// one output or one tap, the side is at most kLongestExactSide.
  static WinogradAxis exact(int64_t outputs, int64_t taps);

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
  /// The outputs of an exact transform come out shifted left by this many bits, modulo 2^32.
  int output_shift() const { return product_scales_.empty() ? 0 : 1; }

  /// Returns how many times larger the rounding error is than direct convolution's, on random data.
  /// Over two axes the factors multiply.
  double error_growth() const;
  /// Returns the most by which the input transform can enlarge a magnitude.
  double input_gain() const { return gain_of(input_); }
  double weight_gain() const { return gain_of(weight_); }

 private:
  WinogradAxis() = default;
  static double gain_of(const Matrix& matrix);
  std::vector<Expr> transform_exactly(WinogradTransform transform, std::vector<Expr> values) const;
  std::vector<Expr> transform_inputs(const std::vector<Expr>& inputs) const;
  std::vector<Expr> transform_products(const std::vector<Expr>& products) const;

  Matrix input_;
  Matrix weight_;
  Matrix output_;
  Matrix recovery_;
  /// From this product on, `pairs_` pairs follow, each for a point and its negative.
  size_t first_pair_ = 0;
  size_t pairs_ = 0;
  /// Only exact transforms have these factors, which come before the output matrix.
  std::vector<int32_t> product_scales_;
};

/// Returns the sum of `coefficients[i] * values[i]`, with no work for zeros and ones.
Expr weighted_sum(const std::vector<double>& coefficients, const std::vector<Expr>& values);

}  // namespace onnxc

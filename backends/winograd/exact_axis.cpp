// Winograd's F(m, r) on integers. The points are fractions, so with their denominators multiplied
// out, the inputs' and the weights' transforms have small whole coefficients, and their results fit
// Int16. What is left is to divide each product by a whole number, in the output transform.
//
// The products' sums wrap, so we know them only modulo 2^32. There an odd number has an inverse,
// and dividing by it is an exact multiplication. Only a factor of two cannot be undone: the outputs
// keep it, and lose their top bit for it. So the points are those whose divisors have at most one
// such factor. The usual 0, 1, -1, 2, -2 and infinity have three, and would leave 26 bits of a 2-D
// convolution's sum where these leave 30.
//
// The coefficients of one sign in a 2-D input transform add up to at most 98. The pixels of a
// channel, its padding included, differ by at most 255, so the result is within 24,990.

#include <array>
#include <cmath>
#include <span>

#include "backends/winograd/axis.h"
#include "support/error.h"

namespace onnxc {
namespace {

/// The point `numerator / denominator`, which is infinity if the denominator is 0.
struct ExactPoint {
  int64_t numerator;
  int64_t denominator;

  /// Returns the coefficients, from the constant term up, of the polynomial with this root.
  std::vector<double> factor() const {
    return {static_cast<double>(-numerator), static_cast<double>(denominator)};
  }
  /// Returns the point's powers from 0 to `degree`, each times the denominator to that degree.
  std::vector<double> powers(int64_t degree) const {
    std::vector<double> all;
    for (int64_t power = 0; power <= degree; ++power)
      all.push_back(std::pow(numerator, power) * std::pow(denominator, degree - power));
    return all;
  }
};

/// A side takes the first so many.
constexpr std::array<ExactPoint, WinogradAxis::kLongestExactSide> kExactPoints{
    {{1, 1}, {-1, 1}, {0, 1}, {-1, 0}, {2, 1}, {-1, 2}}};

using Polynomial = std::vector<double>;

/// Returns the factors of the polynomial whose roots are all the points but one. Most rows have
/// both 1 and -1, and so begin alike with x^2 - 1.
std::vector<Polynomial> factors_without(int64_t point, int64_t side) {
  std::vector<Polynomial> factors;
  if (point >= 2) factors.push_back({-1, 0, 1});
  for (int64_t other = side - 1; other >= 2; --other)
    if (other != point) factors.push_back(kExactPoints.at(other).factor());
  if (point < 2) factors.push_back(kExactPoints.at(1 - point).factor());
  return factors;
}

Polynomial multiplied_out(const std::vector<Polynomial>& factors) {
  Polynomial product{1};
  for (const Polynomial& factor : factors) {
    Polynomial next(product.size() + factor.size() - 1);
    for (size_t i = 0; i < product.size(); ++i)
      for (size_t j = 0; j < factor.size(); ++j) next[i + j] += product[i] * factor[j];
    product = std::move(next);
  }
  return product;
}

/// Returns `2 / divisor` modulo 2^32.
int32_t two_over(int64_t divisor) {
  check(divisor % 4 != 0, "an exact point's divisor has at most one factor of two");
  const bool is_even = divisor % 2 == 0;
  const auto odd = static_cast<uint32_t>(is_even ? divisor / 2 : divisor);
  // An odd number is its own inverse in the lowest three bits, and Newton's step doubles those.
  uint32_t inverse = odd;
  while (inverse * odd != 1) inverse *= 2 - odd * inverse;
  return static_cast<int32_t>(is_even ? inverse : 2 * inverse);
}

}  // namespace

WinogradAxis WinogradAxis::exact(int64_t outputs, int64_t taps) {
  if (outputs == 1 || taps == 1) return {outputs, taps};
  const int64_t side = outputs + taps - 1;
  check(side <= kLongestExactSide, "an exact Winograd tile has a known size");
  WinogradAxis axis;
  axis.output_.resize(outputs);
  for (int64_t number = 0; number < side; ++number) {
    const ExactPoint& point = kExactPoints.at(number);
    axis.input_.push_back(multiplied_out(factors_without(number, side)));
    axis.weight_.push_back(point.powers(taps - 1));
    for (size_t output = 0; const double power : point.powers(outputs - 1))
      axis.output_[output++].push_back(power);
    // Lagrange's interpolation divides by the value of the input's polynomial at its own point.
    double divisor = 0;
    for (size_t i = 0; const double power : point.powers(side - 1))
      divisor += axis.input_.back()[i++] * power;
    axis.product_scales_.push_back(two_over(std::llround(divisor)));
  }
  return axis;
}

std::vector<Expr> WinogradAxis::transform_exactly(WinogradTransform transform,
                                                  std::vector<Expr> values) const {
  std::vector<Expr> result;
  if (transform == WinogradTransform::Output) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * product_scales_[i];
    for (const std::vector<double>& row : output_) result.push_back(weighted_sum(row, values));
    return result;
  }
  // Each factor is a short filter that slides over the inputs. Rows that begin with the same
  // factors share those expressions.
  for (int64_t point = 0; point < side(); ++point) {
    std::vector<Expr> filtered = values;
    for (const Polynomial& factor : factors_without(point, side())) {
      std::vector<Expr> next;
      for (auto first = filtered.begin(); filtered.end() - first >= std::ssize(factor); ++first)
        next.push_back(weighted_sum(factor, {first, first + std::ssize(factor)}));
      filtered = std::move(next);
    }
    result.push_back(filtered.front());
  }
  return result;
}

}  // namespace onnxc

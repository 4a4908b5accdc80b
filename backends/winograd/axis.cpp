#include "backends/winograd/axis.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "support/error.h"

namespace onnxc {
namespace {

/// The polynomials are evaluated at these points, at their negatives, at infinity, and at 0 if one
/// more is needed. They are the short binary fractions for which a search found the least error.
std::vector<double> positive_points(int64_t side) {
  switch (side) {
    case 3:
    case 4: return {1};
    case 5: return {0.375, 1.25};
    case 6: return {0.625, 1.5};
    case 7: return {0.375, 0.75, 2};
    case 8: return {0.5, 1, 2};
    case 9: return {0.25, 0.625, 1.25, 2};
    case 10: return {0.5, 0.75, 1.25, 2.5};
    case 11: return {0.1875, 0.625, 0.875, 1.375, 2.5};
    default: return {0.375, 0.75, 1, 1.25, 3};
  }
}

/// Returns `count` coefficients, from the constant term up, of the product of all `x - root`.
std::vector<double> with_roots(const std::vector<double>& roots, size_t count) {
  std::vector<double> coefficients(count);
  coefficients[0] = 1;
  for (const double root : roots)
    for (size_t i = count; i-- > 0;)
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - root * coefficients[i];
  return coefficients;
}

WinogradAxis::Matrix identity_matrix(int64_t side) {
  WinogradAxis::Matrix matrix(side, std::vector<double>(side));
  for (int64_t i = 0; i < side; ++i) matrix[i][i] = 1;
  return matrix;
}

/// Returns the product of all `x - root`.
double value_with_roots(const std::vector<double>& roots, double x) {
  double product = 1;
  for (const double root : roots) product *= x - root;
  return product;
}

std::vector<double> without(std::vector<double> points, double point) {
  std::erase(points, point);
  return points;
}

/// Returns a left inverse of `weight`, whose rows are the scaled powers of `points` and then that
/// of infinity. The last tap is the value at infinity. The others follow by Lagrange's
/// interpolation from the points nearest to zero, which magnify rounding least.
WinogradAxis::Matrix recovery_matrix(const WinogradAxis::Matrix& weight,
                                     std::vector<double> points) {
  const size_t last_tap = weight.front().size() - 1;
  WinogradAxis::Matrix recovery(last_tap + 1, std::vector<double>(weight.size()));
  recovery.back().back() = 1;
  points.resize(last_tap);
  for (size_t i = 0; i < points.size(); ++i) {
    const std::vector<double> others = without(points, points[i]);
    const std::vector<double> basis = with_roots(others, last_tap);
    for (size_t tap = 0; tap < last_tap; ++tap) {
      const double share = basis[tap] / value_with_roots(others, points[i]);
      recovery[tap][i] = share / weight[i][0];
      recovery[tap].back() -= share * std::pow(points[i], last_tap);
    }
  }
  return recovery;
}

/// Keeps every other coefficient, from index `first` on, and zeroes those between them.
std::vector<double> alternate(std::vector<double> coefficients, size_t first) {
  for (size_t i = 1 - first; i < coefficients.size(); i += 2) coefficients[i] = 0;
  return coefficients;
}

double sum_of_squares(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

}  // namespace

Expr weighted_sum(const std::vector<double>& coefficients, const std::vector<Expr>& values) {
  // Starting from a term that needs no multiplication, each other takes one instruction.
  const auto unit = std::ranges::find(coefficients, 1.0);
  std::optional<Expr> sum;
  if (unit != coefficients.end()) sum = values[unit - coefficients.begin()];
  for (auto factor = coefficients.begin(); factor != coefficients.end(); ++factor) {
    const Expr& value = values[factor - coefficients.begin()];
    if (*factor == 0 || factor == unit) continue;
    const Term term = is_float(value.element()) ? Term(*factor) : Term(std::llround(*factor));
    if (!sum) {
      sum = value * term;
    } else if (std::abs(*factor) == 1) {
      sum = *factor == 1 ? *sum + value : *sum - value;
    } else {
      sum = mul_add(value, term, *sum);
    }
  }
  return sum.value();
}

WinogradAxis::WinogradAxis(int64_t outputs, int64_t taps) {
  const int64_t side = outputs + taps - 1;
  check(outputs >= 1 && taps >= 1 && side <= kLongestSide, "a Winograd tile has a known size");
  if (outputs == 1 || taps == 1) {
    input_ = identity_matrix(side);
    weight_ = taps == 1 ? Matrix(side, {1}) : input_;
    output_ = taps == 1 ? input_ : Matrix{std::vector<double>(side, 1)};
    recovery_ = Matrix(input_.begin(), input_.begin() + taps);
    return;
  }

  std::vector<double> points((side - 1) % 2, 0);
  first_pair_ = points.size();
  for (const double point : positive_points(side)) points.insert(points.end(), {point, -point});
  pairs_ = points.size() / 2;

  output_.resize(outputs);
  for (const double point : points) {
    const std::vector<double> others = without(points, point);
    const double scale = value_with_roots(others, point);
    input_.push_back(with_roots(others, side));
    weight_.emplace_back();
    for (int64_t tap = 0; tap < taps; ++tap) weight_.back().push_back(std::pow(point, tap) / scale);
    for (int64_t output = 0; output < outputs; ++output)
      output_[output].push_back(std::pow(point, output));
  }
  // The last point is infinity, where a polynomial's value is its leading coefficient.
  input_.push_back(with_roots(points, side));
  weight_.push_back(identity_matrix(taps).back());
  for (std::vector<double>& row : output_) row.push_back(&row == &output_.back() ? 1 : 0);
  recovery_ = recovery_matrix(weight_, points);
}

std::vector<Expr> WinogradAxis::recover_taps(const Elements& transformed) const {
  std::vector<Expr> weights(side(), 0);
  for (int64_t number = 0; number < side(); ++number)
    if (std::ranges::any_of(recovery_, [&](const auto& row) { return row[number] != 0; }))
      weights[number] = transformed(number);
  std::vector<Expr> taps;
  taps.reserve(recovery_.size());
  for (const std::vector<double>& row : recovery_) taps.push_back(weighted_sum(row, weights));
  return taps;
}

std::vector<Expr> WinogradAxis::transform(WinogradTransform transform,
                                          const Elements& element) const {
  std::vector<Expr> values;
  values.reserve(side());
  for (int64_t index = 0; index < side(); ++index) values.push_back(element(index));
  if (!product_scales_.empty()) return transform_exactly(transform, std::move(values));
  return transform == WinogradTransform::Input ? transform_inputs(values)
                                               : transform_products(values);
}

std::vector<Expr> WinogradAxis::transform_inputs(const std::vector<Expr>& inputs) const {
  std::vector<Expr> result;
  for (size_t row = 0; row < input_.size(); ++row) {
    if (row < first_pair_ || row >= first_pair_ + 2 * pairs_) {
      result.push_back(weighted_sum(input_[row], inputs));
      continue;
    }
    // The rows of p and -p are (x + p) q(x) and (x - p) q(x), where q has only odd or even powers.
    const size_t leading = input_.size() - 2;
    const double point = input_[row][leading - 1];
    std::vector<double> lower = alternate(input_[row], 1 - leading % 2);
    for (double& coefficient : lower) coefficient /= point;
    const std::vector<Expr> parts{weighted_sum(alternate(input_[row], leading % 2), inputs),
                                  weighted_sum(lower, inputs)};
    result.insert(result.end(),
                  {weighted_sum({1, point}, parts), weighted_sum({1, -point}, parts)});
    ++row;
  }
  return result;
}

std::vector<Expr> WinogradAxis::transform_products(const std::vector<Expr>& products) const {
  std::vector<Expr> result;
  for (size_t power = 0; power < output_.size(); ++power) {
    // A pair's sum serves all even powers, and its difference all odd ones.
    std::vector<double> coefficients = output_[power];
    std::vector<Expr> terms = products;
    for (size_t i = first_pair_; i < first_pair_ + 2 * pairs_; i += 2) {
      terms[i] = power % 2 == 0 ? products[i] + products[i + 1] : products[i] - products[i + 1];
      coefficients[i + 1] = 0;
    }
    result.push_back(weighted_sum(coefficients, terms));
  }
  return result;
}

double WinogradAxis::gain_of(const Matrix& matrix) {
  double most = 0;
  for (const std::vector<double>& row : matrix) {
    double gain = 0;
    for (const double coefficient : row) gain += std::abs(coefficient);
    most = std::max(most, gain);
  }
  return most;
}

double WinogradAxis::error_growth() const {
  double worst = 0;
  for (const std::vector<double>& row : output_) {
    double variance = 0;
    for (size_t i = 0; i < row.size(); ++i)
      variance += row[i] * row[i] * sum_of_squares(weight_[i]) * sum_of_squares(input_[i]);
    worst = std::max(worst, variance);
  }
  return std::sqrt(worst / static_cast<double>(taps()));
}

}  // namespace onnxc

#include "driver/reports/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace onnxc {
namespace {

constexpr double kInfiniteError = std::numeric_limits<double>::infinity();

/// Means and lengths leave out the huge numbers that masks use for minus infinity, which would hide
/// every error.
constexpr double kPracticallyInfinite = 1e30;

double mean_magnitude(const Tensor& tensor) {
  double sum = 0;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i)
    if (const double magnitude = std::abs(tensor.float_at(i)); magnitude < kPracticallyInfinite)
      sum += magnitude;
  return sum / static_cast<double>(std::max<int64_t>(tensor.size(), 1));
}

VectorSums compare_as_vectors(const Tensor& actual, const Tensor& expected) {
  VectorSums sums;
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    const double x = actual.float_at(i);
    const double y = expected.float_at(i);
    const auto is_huge = [](double value) { return std::abs(value) >= kPracticallyInfinite; };
    if ((std::isnan(x) && std::isnan(y)) || (is_huge(x) && is_huge(y) && (x > 0) == (y > 0)))
      continue;
    if (std::isnan(x) || std::isnan(y) || is_huge(x) || is_huge(y)) return {.is_broken = true};
    sums += {x * y, x * x, y * y, (x - y) * (x - y)};
  }
  return sums;
}

FixedShape coordinates_at(int64_t offset, const FixedShape& shape) {
  FixedShape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    coordinates[axis] = offset % shape[axis];
  return coordinates;
}

}  // namespace

VectorSums& VectorSums::operator+=(const VectorSums& other) {
  product += other.product;
  actual_square += other.actual_square;
  expected_square += other.expected_square;
  difference_square += other.difference_square;
  is_broken |= other.is_broken;
  return *this;
}

double VectorSums::cosine_similarity() const {
  if (is_broken) return 0;
  if (difference_square == 0) return 1;
  const double lengths = std::sqrt(actual_square * expected_square);
  return lengths > 0 ? std::min(product / lengths, 1.0) : 0;
}

double VectorSums::relative_distance() const {
  if (is_broken) return kInfiniteError;
  return difference_square == 0 ? 0 : std::sqrt(difference_square / expected_square);
}

Comparison compare_tensors(const Tensor& actual, const Tensor& expected, double tolerance,
                           bool is_quantised) {
  if (actual.shape() != expected.shape())
    return {.absolute_error = kInfiniteError,
            .relative_error = kInfiniteError,
            .mismatches = std::max<int64_t>(actual.size(), 1),
            .elements = actual.size(),
            .sums = {.is_broken = true},
            .shapes = {{actual.shape(), expected.shape()}}};
  const ElementType type = actual.type().element;
  const bool has_steps =
      is_quantised && !is_float(type) && type != ElementType::Bool && byte_size(type) <= 2;
  const bool is_approximate = is_float(type) || has_steps;
  // Integers are compared as such, because a double cannot tell large 64-bit integers apart.
  const bool compares_bits = !is_approximate && !is_float(expected.type().element);
  const double mean = mean_magnitude(expected);
  Comparison result{.elements = actual.size(), .sums = compare_as_vectors(actual, expected)};
  for (int64_t i = 0; i < result.elements; ++i) {
    const double got = actual.float_at(i);
    const double wanted = expected.float_at(i);
    result.nans += std::isnan(got) ? 1 : 0;
    if (compares_bits ? actual.at(i) == expected.at(i) : got == wanted) continue;
    if (std::isnan(got) && std::isnan(wanted)) continue;
    const bool are_finite = std::isfinite(got) && std::isfinite(wanted);
    const double difference = are_finite ? std::abs(got - wanted) : kInfiniteError;
    const double relative =
        is_approximate && are_finite ? difference / (std::abs(wanted) + mean) : kInfiniteError;
    result.absolute_error = std::max(result.absolute_error, difference);
    result.mismatches += relative > tolerance && !(has_steps && difference <= 1) ? 1 : 0;
    if (relative <= result.relative_error) continue;
    result.relative_error = relative;
    result.worst_coordinates = coordinates_at(i, actual.shape());
    result.worst_actual = got;
    result.worst_expected = wanted;
  }
  return result;
}

TopAgreement compare_tops(const Tensor& actual, const Tensor& expected) {
  int64_t length = 1;
  for (const int64_t extent : actual.shape()) length = extent > 1 ? extent : length;
  const auto top_of = [&](const Tensor& tensor, int64_t row) {
    int64_t top = row * length;
    for (int64_t i = top + 1; i < (row + 1) * length; ++i)
      if (tensor.float_at(i) > tensor.float_at(top)) top = i;
    return top;
  };
  TopAgreement result{actual.size() / length};
  if (actual.shape() != expected.shape()) return result;
  for (int64_t row = 0; row < result.rows; ++row)
    result.agreeing += top_of(actual, row) == top_of(expected, row) ? 1 : 0;
  return result;
}

std::string describe(const Comparison& comparison) {
  if (comparison.shapes)
    return fmt::format("its shape is {}, and should be {}", to_string(comparison.shapes->first),
                       to_string(comparison.shapes->second));
  if (comparison.mismatches == 0)
    return fmt::format("{} of {} elements are NaN", comparison.nans, comparison.elements);
  return fmt::format("{} of {} elements differ; {} is {:.7g}, and should be {:.7g}",
                     comparison.mismatches, comparison.elements,
                     to_string(comparison.worst_coordinates), comparison.worst_actual,
                     comparison.worst_expected);
}

}  // namespace onnxc

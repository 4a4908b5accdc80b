#include "driver/reports/output_accuracy.h"

#include <algorithm>

namespace onnxc {

void OutputAccuracy::add_sample(const Tensor& actual, const Tensor& expected, size_t sample,
                                const std::string& sample_name) {
  is_float = onnxc::is_float(expected.type().element);
  if (actual.shape() != expected.shape()) {
    ++other_shapes;
    return;
  }
  const Comparison comparison = compare_tensors(actual, expected, 0);
  const OutputAccuracy alone{.is_float = is_float,
                             .sums = comparison.sums,
                             .elements = comparison.elements,
                             .unequal = is_float ? 0 : comparison.mismatches};
  sums += alone.sums;
  elements += alone.elements;
  unequal += alone.unequal;
  nans += comparison.nans;
  const auto [rows, agreeing] = compare_tops(actual, expected);
  tops.rows += rows;
  tops.agreeing += agreeing;
  if (worst_sample && alone.relative_error() <= worst_error) return;
  worst_sample = sample;
  worst_name = sample_name;
  worst_error = alone.relative_error();
  worst_cosine = alone.sums.cosine_similarity();
}

double OutputAccuracy::relative_error() const {
  return is_float
             ? sums.relative_distance()
             : static_cast<double>(unequal) / static_cast<double>(std::max<int64_t>(elements, 1));
}

bool OutputAccuracy::passes(double tolerance) const {
  return worst_sample && nans == 0 && relative_error() <= tolerance;
}

}  // namespace onnxc

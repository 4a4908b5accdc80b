#include "quantizer/int8/tensor_errors.h"

#include <algorithm>
#include <cmath>

namespace onnxc {

void TensorErrors::add(ValueId value, const Tensor& actual, const Tensor& expected) {
  if (expected.type().element == ElementType::Bool) {
    masks_.insert(value);
    for (int64_t i = 0; i < expected.size(); ++i)
      distances_[value] += i < actual.size() && actual.bytes()[i] == expected.bytes()[i] ? 0 : 1;
    lengths_[value] += static_cast<double>(expected.size());
    return;
  }
  double distance = actual.shape() == expected.shape() ? 0 : INFINITY;
  double length = 0;
  const std::span<const float> elements = actual.elements<float>();
  for (size_t i = 0; const double right : expected.elements<float>()) {
    const double element = i < elements.size() ? elements[i++] : 0;
    if (!std::isfinite(right)) continue;
    distance += (element - right) * (element - right);
    length += right * right;
  }
  distances_[value] += std::isfinite(distance) ? distance : std::max(length, 1.0);
  lengths_[value] += length;
}

std::map<ValueId, double> TensorErrors::squared() const {
  std::map<ValueId, double> errors = distances_;
  for (auto& [value, error] : errors) {
    if (error > 0) error /= std::max(lengths_.at(value), error);
    if (masks_.contains(value)) error *= error;
  }
  return errors;
}

double TensorErrors::largest() const {
  double most = 0;
  for (const auto& [value, error] : squared()) most = std::max(most, error);
  return std::sqrt(most);
}

}  // namespace onnxc

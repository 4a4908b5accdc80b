#pragma once

#include <optional>
#include <string>

#include "driver/reports/comparison.h"

namespace onnxc {

/// An OutputAccuracy sums up how one output differs from the float model's.
struct OutputAccuracy {
  std::string name;
  /// Other outputs hold labels or indices, which are only equal or not.
  bool is_float = true;
  VectorSums sums;  ///< These are of all samples, laid end to end.
  int64_t elements = 0;
  int64_t unequal = 0;  ///< This is counted only where the output is no float.
  TopAgreement tops;
  int64_t nans = 0;
  /// In this many samples the two shapes differ, as sizes from data can, so nothing is compared.
  int64_t other_shapes = 0;

  /// This sample has the largest relative error. There is none if no sample could be compared.
  std::optional<size_t> worst_sample;
  std::string worst_name;
  double worst_error = 0;
  double worst_cosine = 1;

  void add_sample(const Tensor& actual, const Tensor& expected, size_t sample,
                  const std::string& sample_name);

  /// Returns the length of the difference over the expected length, or the share of unequal
  /// elements.
  double relative_error() const;
  bool passes(double tolerance) const;
};

}  // namespace onnxc

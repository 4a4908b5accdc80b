#pragma once

#include <string>

#include "ir/tensor.h"

namespace onnxc {

/// How far a tensor is from the expected one.
///
/// A real's relative error is its difference over the sum of its expected magnitude and the mean
/// one, so that values near zero do not look wrong. An integer that differs has an infinite one, as
/// has a NaN or an infinity on one side only.
struct Comparison {
  double absolute_error = 0;  ///< The largest.
  double relative_error = 0;  ///< The largest.
  int64_t mismatches = 0;     ///< Elements beyond the tolerance.
  int64_t nans = 0;           ///< In the actual tensor, even where they were expected.
  int64_t elements = 0;
  // These two take the tensors as vectors, of the elements that are finite in both.
  double cosine_similarity = 1;
  double relative_distance = 0;  ///< The length of the difference over the expected length.
  /// The element with the largest relative error.
  Shape worst_coordinates;
  double worst_actual = 0;
  double worst_expected = 0;

  bool passes() const { return mismatches == 0 && nans == 0; }
};

/// The tensors have one shape, and any types. If `is_quantised`, integers of up to 16 bits stand
/// for reals and are compared as such, and a difference of one step is no mismatch.
Comparison compare_tensors(const Tensor& actual, const Tensor& expected, double tolerance,
                           bool is_quantised = false);

/// Rows run along the last axis that is longer than 1, as a classifier's scores do.
struct TopAgreement {
  int64_t rows = 0;
  int64_t agreeing = 0;  ///< Those whose largest element is at the same place in both.
};
TopAgreement compare_tops(const Tensor& actual, const Tensor& expected);

/// "3 of 1000 elements differ; [0, 7] is 0.5, and should be 0.25".
std::string describe(const Comparison& comparison);

}  // namespace onnxc

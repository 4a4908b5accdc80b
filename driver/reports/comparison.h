#pragma once

#include <optional>
#include <string>
#include <utility>

#include "ir/tensor.h"

namespace onnxc {

/// VectorSums compare two tensors as vectors. Those of several pairs add up to those of the whole.
struct VectorSums {
  double product = 0;
  double actual_square = 0;
  double expected_square = 0;
  double difference_square = 0;
  bool is_broken = false;  ///< An element is NaN or infinite on one side only, or shapes differ.

  VectorSums& operator+=(const VectorSums& other);
  double cosine_similarity() const;
  /// Returns the length of the difference over the expected length.
  double relative_distance() const;
};

/// A Comparison tells how far a tensor is from the expected one.
///
/// A float's relative error is |actual - expected| / (|expected| + mean |expected|), so that values
/// near zero do not look wrong. The relative error is infinite for an integer that differs, and for
/// a NaN or an infinity on one side only.
struct Comparison {
  double absolute_error = 0;  ///< This is the largest error of any element.
  double relative_error = 0;  ///< This is the largest error of any element.
  int64_t mismatches = 0;     ///< This many elements are beyond the tolerance.
  int64_t nans = 0;           ///< The actual tensor has this many NaNs, expected or not.
  int64_t elements = 0;
  VectorSums sums;  ///< These leave out the elements that are alike infinite or NaN in both.
  /// The element at these coordinates has the largest relative error.
  FixedShape worst_coordinates;
  double worst_actual = 0;
  double worst_expected = 0;
  /// If the shapes differ, as sizes from data can, these are the actual and the expected one.
  std::optional<std::pair<FixedShape, FixedShape>> shapes;

  bool passes() const { return mismatches == 0 && nans == 0; }
};

/// Compares tensors of any types. If `is_quantised`, integers of up to 16 bits stand
/// for floats and are compared as such, and a difference of one step is no mismatch.
Comparison compare_tensors(const Tensor& actual, const Tensor& expected, double tolerance,
                           bool is_quantised = false);

/// TopAgreement counts the rows whose argmax is as expected. Rows run along the last axis that is
/// longer than 1, as a classifier's scores do.
struct TopAgreement {
  int64_t rows = 0;
  int64_t agreeing = 0;  ///< This many rows have their largest element at the same index in both.
};
TopAgreement compare_tops(const Tensor& actual, const Tensor& expected);

/// Returns a text such as "3 of 1000 elements differ; [0, 7] is 0.5, and should be 0.25".
std::string describe(const Comparison& comparison);

}  // namespace onnxc

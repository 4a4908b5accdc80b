#pragma once

#include <algorithm>
#include <concepts>
#include <vector>

#include "ir/type.h"

namespace onnxc {

/// An order of the points of a grid. It says which element a thread takes, or in which order a loop
/// takes the taps and channels of a convolution. Mappings compose: `outer * inner` puts a whole
/// copy of `inner` at each point of `outer`.
///
///     row_major({1, 2}) * row_major({2, 2})  numbers a 2 x 4 grid as   0 1 4 5
///                                                                      2 3 6 7
class Mapping {
 public:
  /// Neighbouring numbers are neighbours along the last axis.
  static Mapping row_major(const Shape& shape) {
    Mapping mapping = column_major(shape);
    std::ranges::reverse(mapping.digits_);
    return mapping;
  }

  /// Neighbouring numbers are neighbours along the first axis.
  static Mapping column_major(const Shape& shape) {
    Mapping mapping;
    mapping.shape_ = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis].bounds().max > 1) mapping.digits_.push_back({axis, shape[axis], 1});
    return mapping;
  }

  // These two are templates only so that a list in braces is taken for a Shape.
  static Mapping row_major(const std::same_as<FixedShape> auto& shape) {
    return row_major(to_shape(shape));
  }
  static Mapping column_major(const std::same_as<FixedShape> auto& shape) {
    return column_major(to_shape(shape));
  }

  friend Mapping operator*(const Mapping& outer, Mapping inner) {
    for (const Digit& digit : outer.digits_)
      inner.digits_.push_back({digit.axis, digit.extent, digit.stride * inner.shape_[digit.axis]});
    for (size_t axis = 0; axis < inner.shape_.size(); ++axis)
      inner.shape_[axis] *= outer.shape_.at(axis);
    return inner;
  }

  const Shape& shape() const { return shape_; }
  Extent size() const { return element_count(shape_); }

  /// Returns the point with a number below `size()`. `Index` is an Expr, or an integer if the shape
  /// is fixed.
  template <typename Index>
  std::vector<Index> operator()(Index number) const {
    std::vector<Index> point(shape_.size(), 0);
    for (const Digit& digit : digits_) {
      const auto extent = as<Index>(digit.extent);
      point[digit.axis] = point[digit.axis] + number % extent * as<Index>(digit.stride);
      number = number / extent;
    }
    return point;
  }

 private:
  /// A number is read in mixed radix, and each of its digits moves the point along one axis.
  struct Digit {
    size_t axis;
    Extent extent;
    Extent stride;
  };

  template <typename Index>
  static Index as(const Extent& extent) {
    if constexpr (std::integral<Index>) {
      return extent.fixed();
    } else {
      return extent;
    }
  }

  Shape shape_;
  std::vector<Digit> digits_;  ///< The least significant digit comes first.
};

}  // namespace onnxc

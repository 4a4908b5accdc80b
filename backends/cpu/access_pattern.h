#pragma once

#include <vector>

#include "ir/task.h"

namespace onnxc::cpu {

/// An AccessPattern says how the loads of a task of Maps depend on the coordinates of its output.
/// It is read off a scalar kernel, so it covers the layouts and any chain of fused Maps. It only
/// guides the choice of loops: they are right whatever it says.
class AccessPattern {
 public:
  struct Axis {
    /// These ascend from 0 to the extent. Between two of them no condition on this coordinate
    /// changes, such as which part of a Concat is read, or whether an element is padding.
    std::vector<Extent> cuts;
    /// The coordinate is divided by constants, and their remainders repeat after this many steps.
    int64_t period = 1;
    /// An input lies in memory along this axis, and the output along another.
    bool is_transposed = false;
    /// An index is loaded, or computed in floats, for each step along this axis.
    bool is_gathered = false;
  };

  /// Nothing is known about a task that has an anchor.
  explicit AccessPattern(const Task& task);

  /// Returns the output's shape. Its last axis is split in two if the loads divide that coordinate
  /// by a large number, as those of a Tile do.
  const Shape& shape() const { return shape_; }
  const Axis& operator[](int axis) const { return axes_.at(axis); }
  /// Returns the output's coordinates for those within `shape()`.
  Coordinates in_output(Coordinates at) const;

 private:
  struct Probe;

  Probe probe(const Coordinates& at) const;
  void split_last_axis();
  void find_strides(const Probe& whole);
  void cut_between(int axis, const Extent& begin, const Extent& end, int64_t& cuts_left);

  const Task& task_;
  Shape shape_;
  std::vector<Axis> axes_;
};

}  // namespace onnxc::cpu

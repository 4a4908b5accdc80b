#pragma once

#include <unordered_map>

#include "frontend/known_values.h"

namespace onnxc {

/// IntegerBounds finds a range that holds every element of a tensor, whatever the model's
/// inputs are. Indices that are bounded this way, as by TopK or Clip, need no run-time check.
class IntegerBounds {
 public:
  IntegerBounds(const Graph& graph, const KnownValues& known) : graph_(graph), known_(known) {}

  /// Records bounds that an operator guarantees but that its formulas do not show.
  void note(ValueId value, const Range& bounds) { found_[value] = bounds; }

  /// Returns the bounds of a tensor's elements. A float tensor is unbounded.
  Range of(ValueId value) { return of(value, 0); }

 private:
  Range of(ValueId value, int depth);
  Range of_result(const Node& node, ValueId output, int depth);
  Range of_body(const Node& node, int depth);

  const Graph& graph_;
  const KnownValues& known_;
  std::unordered_map<ValueId, Range> found_;
};

/// Returns the range of an integer type. Floats and UInt64 are unbounded.
Interval bounds_of_type(ElementType type);

}  // namespace onnxc

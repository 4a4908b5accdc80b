#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// A Bargain tells what quantising one layer would give and take.
struct Bargain {
  /// A Form is one way to quantise the layer.
  struct Form {
    double seconds = 0;
    /// The form's squared errors are this many times those of the first.
    double error_factor = 1;
  };

  double float_seconds = 0;
  /// Each form is faster and less exact than the one before. A layer without any stays in float.
  std::vector<Form> forms;
  /// The first form gives each judged tensor this squared relative error. Those of several layers
  /// add up.
  std::map<ValueId, double> squared_errors;

  /// Returns the relative error of the tensor that suffers most.
  double error(size_t form) const;
};

/// Returns the number of each layer's form, or nothing if it should stay in floating point.
///
/// Layers go back to float in the order of their error for each second that they save, until no
/// tensor's error exceeds `max_error`. So does any that causes a far larger share of the error than
/// it saves of the time. The others then take faster forms where that adds least to the error.
std::vector<std::optional<size_t>> strike_bargains(const std::vector<Bargain>& layers,
                                                   double max_error);

}  // namespace onnxc

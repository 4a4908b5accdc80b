#pragma once

#include <optional>

#include "driver/artifact/loaded_model.h"
#include "driver/reports/comparison.h"
#include "driver/reports/layers.h"
#include "ir/task.h"

namespace onnxc {

struct JudgedLayer {
  size_t number = 0;
  Layer layer;
  Comparison comparison;
};

struct LayerTrace {
  std::optional<JudgedLayer> first_diverging;
  // The remaining fields consider only the layers up to the first that diverges.
  std::optional<JudgedLayer> first_with_nan;
  std::optional<JudgedLayer> least_exact;
  /// This layer misses the tolerance, but only where rounding moves the evaluator's result as far.
  std::optional<JudgedLayer> first_amplifying;
  /// This fp16 layer gives a result that is not finite, from inputs that are.
  std::optional<JudgedLayer> first_overflowing;
};

/// Runs the model's selected variant layer by layer, until one diverges. Each layer is judged on
/// the inputs that the device really gave it, so an earlier layer's rounding is not held against
/// it. Returns nothing unless the tasks of `program` are the artifact's. The variant must be
/// straight, and `inputs` are as `LoadedModel::run` takes them, with the states.
std::optional<LayerTrace> trace_layers(LoadedModel& model, const TaskGraph& program,
                                       const std::vector<Tensor>& inputs, double tolerance,
                                       bool may_sum_in_halves);

}  // namespace onnxc

#pragma once

// The int8 quantiser. docs/quantization.md describes its method.

#include <functional>
#include <string_view>

#include "passes/precision.h"
#include "quantizer/int8/layer_speeds.h"
#include "quantizer/int8/quantized_layer.h"
#include "quantizer/layer_cost.h"
#include "quantizer/samples.h"

namespace onnxc {

struct CalibrationOptions {
  Target target;
  PrecisionOptions precision;
  double max_error = 0.1;
  ProgramBuilder build;
  ProductTimer product_seconds;
  /// This is told how many of a phase's steps are done.
  std::function<void(std::string_view phase, size_t done, size_t total)> on_progress;
};

struct Calibration {
  std::vector<QuantizedLayer> layers;
  /// There is a cost for each product with float weights, also if it stays in floating point.
  std::vector<LayerCost> costs;
};

/// Folds what must not be rounded apart, such as BatchNorm, and quantises the tables. `calibrate`
/// and `apply_layers` need that done.
void prepare_for_int8(Graph& graph, const PrecisionOptions& precision);

/// Decides which products of the graph run on integers, and how, from the `fitted` samples.
Calibration calibrate(const Graph& graph, const Samples& samples, const std::vector<size_t>& fitted,
                      const CalibrationOptions& options);

}  // namespace onnxc

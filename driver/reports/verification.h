#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "driver/reports/trace_layers.h"
#include "support/console.h"

namespace onnxc {

struct VerifyOptions {
  std::filesystem::path model;
  /// Without them, the inputs are seeded.
  std::optional<std::vector<Tensor>> inputs;
  /// Without them, the reference evaluator computes the outputs.
  std::optional<std::vector<Tensor>> expected;
  unsigned seed = 0;
  /// By default it depends on the precision.
  std::optional<double> tolerance;
};

struct Verification {
  double tolerance = 0;
  std::vector<Comparison> outputs;
  /// "int8" for a quantised model, else "fp16" if any layer is, else "fp32".
  std::string precision;
  /// For each output, unless the precision is fp32.
  std::vector<TopAgreement> tops;

  /// The outputs miss the default tolerance, but are near as a whole, and every layer is right.
  bool differs_by_rounding = false;

  // The rest is filled in only if an output fails.
  std::optional<JudgedLayer> culprit;
  std::string diagnosis;

  bool passes() const;
};

/// Checks the selected variant of `artifact`. Throws UserError if it is not of the model.
Verification verify_variant(LoadedModel& artifact, const VerifyOptions& options, Console& console);

}  // namespace onnxc

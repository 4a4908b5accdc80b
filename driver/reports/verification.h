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
  /// If no inputs are given, they are made from `seed`.
  std::optional<std::vector<Tensor>> inputs;
  /// Made-up inputs have these sizes. If there are none, a few sizes are tried.
  SizeRequest sizes;
  /// If no outputs are given, the reference evaluator computes them.
  std::optional<std::vector<Tensor>> expected;
  unsigned seed = 0;
  /// The default tolerance depends on the precision.
  std::optional<double> tolerance;
};

/// A Criterion says what must be within the tolerance.
enum class Criterion {
  EachElement,
  /// Our quantiser has changed the model on purpose, so only an output's `relative_distance`
  /// counts.
  WholeOutput,
  /// A calibrated model is made only for inputs like its samples, so with made-up ones only a NaN
  /// or an infinity counts.
  None,
};

struct Verification {
  Dimensions dimensions;
  Criterion criterion = Criterion::EachElement;
  double tolerance = 0;
  /// These are the outputs as the run gave them, and then any next states that were compared.
  std::vector<runtime::TensorInfo> tensors;
  std::vector<Comparison> outputs;
  std::string precision;  ///< `lowest_precision` gives this.
  /// Each output has an entry here, unless the precision is fp32.
  std::vector<TopAgreement> tops;

  /// The outputs miss the default tolerance, but are near as a whole, and every layer is right.
  bool differs_by_rounding = false;

  // The culprit and the diagnosis are filled in only if an output fails.
  std::optional<JudgedLayer> culprit;
  std::string diagnosis;

  bool accepts(const Comparison& output) const;
  bool passes() const;
};

/// Tells whether the artifact was compiled with `--precision int8` or `int4`.
bool is_of_our_quantizer(const runtime::Manifest& manifest);

/// Returns "int8" or "int4" for a quantised model, else "fp16" or "tf32" if any layer of the
/// selected variant is, else "fp32".
std::string lowest_precision(const Graph& source, const LoadedModel& artifact);

/// Returns the `relative_distance` that an output of that precision may have by default.
double whole_tolerance(const std::string& precision);

/// Checks the selected variant of `artifact`, with one result for each set of shapes. Throws
/// UserError if it is not of the model.
std::vector<Verification> verify_variant(LoadedModel& artifact, const VerifyOptions& options,
                                         Console& console);

}  // namespace onnxc

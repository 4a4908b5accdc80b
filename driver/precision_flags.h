#pragma once

// These functions check --precision and --keep-fp32, warn about them, and record them in an
// artifact.

#include <string>
#include <vector>

#include "passes/store_halves.h"
#include "runtime/format/manifest.h"
#include "support/console.h"

namespace onnxc {

/// Appends the names of the ONNX nodes that the graph's nodes came from.
void gather_node_names(const Graph& graph, std::vector<std::string>& names);

/// Throws UserError for a pattern of `--keep-fp32` that matches none of the names.
void check_kept_patterns(const PrecisionOptions& options, std::vector<std::string> node_names);

void warn_of_unfit_weights(const std::vector<UnfitWeights>& unfit, Console& console);

/// Records the options in the manifest, so that `verify` can divide the model into the same layers
/// again. Options that had no effect on `graph` are left out, with a note if the user may have
/// hoped for an effect. They always have one if the model itself `allows_rounding` activations.
void record_precision(const PrecisionOptions& options, const Graph& graph, bool allows_rounding,
                      runtime::Manifest& manifest, Console& console);
PrecisionOptions recorded_precision(const runtime::Manifest& manifest);

}  // namespace onnxc

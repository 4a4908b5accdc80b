#pragma once

#include <string>
#include <vector>

#include "passes/store_halves.h"
#include "tuner/console.h"

namespace onnxc {

/// Appends the names of the ONNX nodes that the graph's nodes came from.
void gather_node_names(const Graph& graph, std::vector<std::string>& names);

/// Throws UserError for a pattern of `--keep-fp32` that matches none of the names.
void check_kept_patterns(const PrecisionOptions& options, std::vector<std::string> node_names);

void warn_of_unfit_weights(const std::vector<UnfitWeights>& unfit, Console& console);

}  // namespace onnxc

#pragma once

#include <map>
#include <string>

#include "quantizer/samples.h"
#include "support/console.h"

namespace onnxc {

/// These are the greatest finite magnitudes of the results of ONNX nodes, by the nodes' names.
using Peaks = std::map<std::string, double>;

/// Runs an imported graph in Float32 on each sample, and measures its nodes, also those in branches
/// and loops. The program itself reduces each tensor, so none is kept or copied. Throws UserError.
Peaks measure_peaks(Graph graph, const Samples& samples, const ProgramBuilder& build,
                    Console& console);

}  // namespace onnxc

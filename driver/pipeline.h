#pragma once

// The compiler as a library. pipeline.cpp lists its stages in order.

#include <vector>

#include "driver/compile_options.h"
#include "driver/stage_log.h"
#include "ir/target.h"
#include "ir/task.h"
#include "runtime/format/artifact.h"
#include "support/console.h"

namespace onnxc {

/// From an ONNX file to an artifact, tuning on the way if asked. Throws UserError.
runtime::Artifact compile(const CompileOptions& options, Console& console);

/// The passes: from a graph as it was imported to its tasks. Adds to `unfit`, if it is given.
TaskGraph optimize(Graph graph, const Target& target, StageLog& stages,
                   const PrecisionOptions& precision = {},
                   std::vector<UnfitWeights>* unfit = nullptr);

}  // namespace onnxc

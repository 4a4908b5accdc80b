#pragma once

// This is the compiler as a library. pipeline.cpp lists its steps in order.

#include <vector>

#include "driver/compile_options.h"
#include "driver/step_log.h"
#include "ir/target.h"
#include "ir/task.h"
#include "runtime/format/artifact.h"
#include "support/console.h"

namespace onnxc {

struct WeightReport;

/// Compiles an ONNX file to an artifact, tuning on the way if asked. Throws UserError.
runtime::Artifact compile(CompileOptions options, Console& console);

/// Runs the passes, which turn an imported graph into tasks. If `unfit` is given, it receives the
/// weights that fp16 cannot hold, and `quantized` receives what int4 has done.
TaskGraph optimize(Graph graph, const Target& target, StepLog& steps,
                   const PrecisionOptions& precision = {},
                   std::vector<UnfitWeights>* unfit = nullptr, WeightReport* quantized = nullptr);

}  // namespace onnxc

#pragma once

#include "driver/compile_options.h"
#include "quantizer/samples.h"
#include "support/console.h"

namespace onnxc {

/// A Subject is an import of the model, with the samples of `--calibrate`, which it takes.
struct Subject {
  Graph graph;
  Samples samples;
};

/// One calibration serves all variants. The samples need not have the sizes that the flags ask for,
/// if the model itself takes them. Throws UserError.
Subject find_subject(const CompileOptions& options, Console& console);

}  // namespace onnxc

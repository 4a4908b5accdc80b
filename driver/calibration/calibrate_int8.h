#pragma once

#include "driver/compile_options.h"
#include "quantizer/int8/calibrate.h"
#include "support/console.h"

namespace onnxc {

/// Calibrates the model for `--precision int8`. Tells the user which layers stay in floating point,
/// and the error on the samples that it has held out. Throws UserError.
Calibration calibrate_int8(const CompileOptions& options, const Target& target, Console& console);

/// Quantises one import of the calibrated model.
void quantize_to_int8(Graph& graph, const Calibration& calibration, const Target& target,
                      const PrecisionOptions& precision);

}  // namespace onnxc

#pragma once

#include "driver/compile_options.h"
#include "quantizer/layer_cost.h"
#include "support/console.h"

namespace onnxc {

/// Returns the nodes that must join those of `--keep-fp32`, so that no tensor which comes near the
/// end of Float16's range on the samples of `--calibrate` is stored in that type. Tells the user
/// which they are. Throws UserError, or WrongCall if nothing would be Float16 anyway.
std::vector<LayerCost> calibrate_fp16(const CompileOptions& options, const Target& target,
                                      Console& console);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Replaces each Quantize and Dequantize by Maps, and leaves dead constants behind.
///
/// The Maps read scales and zero points from constant tensors rather than literals, so that layers
/// which differ only in their calibration share a kernel.
void lower_quantization(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// Makes a quantised model compute in integers, however it is spelled: by QuantizeLinear and
/// DequantizeLinear around real operators, or by quantised operators.
///
/// Afterwards each Conv and MatMul of two 8-bit tensors has narrow factors and exact Int32 sums,
/// and the Maps behind it requantise. Scales and zero points are constant tensors and not literals,
/// so that layers which differ only in them share a kernel. Leaves dead nodes behind.
void lower_quantization(Graph& graph, const Target& target);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// Gives each Conv and MatMul of centred or dequantised 8-bit tensors narrow factors, in one of two
/// forms. The scales, if any, are applied to the sums.
///
/// - Where the target has a dot product of bytes and the weights fit Int8: the raw bytes, in the
///   type that it wants. A Map behind the product makes up for the zero point.
/// - Otherwise, centred Int16.
///
/// A max pool of a dequantised tensor takes its integers too. All readers of an 8-bit tensor are
/// given the one form, so that its producer stores only that. Constants must have been folded, but
/// for their centring.
void use_integer_products(Graph& graph, const Target& target);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Keeps weights that are computed from narrow integers, such as 4-bit codes with a scale for each
/// block, from being folded into floats. It applies to the right factor of a float MatMul, and to a
/// table whose rows are picked at run time.
///
/// The integers and their parameters become packed constants, in the order in which kernels read
/// them. A MatMul then reads a decoder, and a gather decodes by itself. The pass sees through Maps
/// and Reshapes, whatever they compute, and stops at any other node, such as a Dequantize.
void keep_weights_packed(Graph& graph);

}  // namespace onnxc

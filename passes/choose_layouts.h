#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// Blocks the channels of images wherever convolutions and pools work on whole vectors of channels,
/// and lets that layout flow on through the nodes between them. Inserts a copy where a reader needs
/// another layout; fusion later merges most of those into the node before.
///
/// Afterwards graph outputs and the inputs of MatMul and the irregular nodes are row-major. So is
/// that of a Reshape, unless on a CPU it keeps the batch, the channels and the layout. A Pool or
/// depthwise Conv has one layout for input and output. A Conv with a blocked output has constant
/// weights, and is depthwise, has one group, or has whole blocks of filters in every group; any
/// other Conv reads a plain image.
///
/// `images` is the type in which most images will be stored, which sets the size of the blocks.
void choose_layouts(Graph& graph, const Target& target, ElementType images = ElementType::Float32);

}  // namespace onnxc

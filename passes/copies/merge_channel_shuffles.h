#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Makes one Map of each channel shuffle: a Reshape, a move and a Reshape that together only
/// reorder an image's channels. That Map also reads the parts of a Concat before it, and is
/// repeated in the slices after it.
///
/// The Reshapes would need a row-major image, while the Map can keep the channels in blocks. A CPU
/// then shuffles them in its registers. The pass runs before layouts are chosen.
void merge_channel_shuffles(Graph& graph);

}  // namespace onnxc

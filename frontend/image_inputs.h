#pragma once

// With `--image`, an input takes a camera's frames, and the graph begins by making of them what the
// model takes. The functions throw UserError.

#include "frontend/input_types.h"
#include "ir/graph_builder.h"

namespace onnxc {

/// Returns the options with the open height and width of each image input fixed to its frame's.
/// `inputs` are those that `options` give.
ImportOptions with_sizes_of_frames(ImportOptions options, const ModelInputs& inputs);

/// Adds an input of uint8 frames, [N, H, W, C] or without N as in the model. Returns the tensor of
/// the type `wanted` that is made of them.
ValueId add_image_input(Graph& graph, const std::string& name, const TensorType& wanted,
                        const std::vector<std::string>& labels, const ImageFormat& format);

}  // namespace onnxc

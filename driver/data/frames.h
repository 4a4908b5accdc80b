#pragma once

#include <filesystem>

#include "frontend/import.h"
#include "runtime/commands/tensor_files.h"

namespace onnxc {

/// Tells by its name whether a file is a JPEG or PNG picture.
bool is_picture_file(const std::filesystem::path& path);

/// Returns a picture file as the frame that a camera would give an input under `--image`: in the
/// input's size and colours, and without a batch axis. Reading it throws UserError, as does this if
/// `options` do not make the input an image.
runtime::SavedTensor picture_as_frame(const std::string& path, const runtime::TensorInfo& input,
                                      const ImportOptions& options);

}  // namespace onnxc

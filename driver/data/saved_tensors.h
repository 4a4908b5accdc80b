#pragma once

// `--input`, `--expect` and data sets share this code. It throws UserError.

#include <string>
#include <vector>

#include "runtime/commands/tensor_files.h"

namespace onnxc {

/// Returns the tensors in a .npy, .npz or .pb file, under the names that the file gives them.
std::vector<runtime::SavedTensor> open_tensor_file(const std::string& path);

/// Returns those of the tensors in the file `path` that are meant for the ports, or only for the
/// port `name` if that is given. A single tensor and numpy's unnamed arrays bind by position. Other
/// arrays whose names the model lacks are left out, since inputs and outputs may share an archive.
std::vector<runtime::SavedTensor> tensors_for_ports(const std::string& path,
                                                    std::vector<runtime::SavedTensor> saved,
                                                    const runtime::TensorPorts& ports,
                                                    const std::string& name = "");

}  // namespace onnxc

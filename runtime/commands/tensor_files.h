#pragma once

// The files of `run`, for onnxc and for the runner alike. Failures throw `Error`.

#include <functional>
#include <string>
#include <vector>

#include "runtime/commands/npy.h"
#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"

namespace onnxc::runtime {

struct InputFiles {
  uint32_t variant = 0;  ///< The one that has the files' shapes.
  std::vector<Bytes> inputs;
  std::vector<std::string> notes;  ///< For the user: what was converted.
};

/// Reads the values of `--input [NAME=]FILE.npy` flags. Files without a name go, in order, to the
/// inputs that no flag names. float64 is converted where the model takes float32.
InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags);

/// The same for files of any kind, which `read` turns into tensors.
InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags,
                            const std::function<HostTensor(const std::string& file)>& read);

/// Writes output_0.npy and so on into `folder`, which it makes if need be. Older files are replaced
/// only once all new ones are whole. Returns a line about each file.
std::string write_output_files(const std::vector<TensorInfo>& tensors,
                               const std::vector<Bytes>& outputs, const std::string& folder);

}  // namespace onnxc::runtime

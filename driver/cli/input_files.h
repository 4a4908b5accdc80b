#pragma once

#include <string>
#include <vector>

#include "ir/tensor.h"
#include "runtime/format/manifest.h"
#include "tuner/console.h"

namespace onnxc {

/// One tensor for each of a model's `inputs`, from `--input [NAME=]FILE.npy` flags. Files without a
/// name go, in order, to the inputs that no flag names. Throws UserError.
std::vector<Tensor> read_input_files(const std::vector<runtime::TensorInfo>& inputs,
                                     const std::vector<std::string>& flags, Console& console);

}  // namespace onnxc

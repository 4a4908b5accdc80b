#pragma once

#include <string>
#include <string_view>

#include "ir/tensor.h"

namespace onnxc {

/// Reads the content of a numpy file, of any version, byte order and axis order. Throws UserError.
Tensor parse_npy(std::string_view file);

std::string to_npy(const Tensor& tensor);

}  // namespace onnxc

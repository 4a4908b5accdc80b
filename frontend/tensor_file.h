#pragma once

#include <filesystem>
#include <string>

#include "ir/tensor.h"

namespace onnxc {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads a file of one tensor, such as the input_0.pb of ONNX's test data. Throws UserError. It is
/// defined in read_model.cpp, the one file that sees protobuf.
NamedTensor read_onnx_tensor(const std::filesystem::path& file);

}  // namespace onnxc

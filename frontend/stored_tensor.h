#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "ir/tensor.h"

namespace onnxc {

/// The element type with ONNX's code `data_type`. Throws Unsupported for those that the IR lacks.
ElementType element_type_of(int64_t data_type);

/// Little-endian `bytes` as a tensor. Throws UserError if their number does not fit `type`.
Tensor tensor_from_bytes(TensorType type, Bytes bytes);

/// A tensor whose bytes lie in a file beside the model.
struct ExternalTensor {
  TensorType type;
  std::filesystem::path model;
  std::map<std::string, std::string> entries;  ///< "location", "offset" and "length".
};

/// A tensor that cannot be read, which is a fault only if the outputs need it.
struct UnreadableTensor {
  std::string reason;
};

using StoredTensor = std::variant<Tensor, ExternalTensor, UnreadableTensor>;

/// Throws UserError with the cause and the remedy.
Tensor load(const StoredTensor& stored);

}  // namespace onnxc

#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "ir/tensor.h"

namespace onnxc {

/// Returns the element type for ONNX's code `data_type`. Throws Unsupported if the IR lacks it.
ElementType element_type_of(int64_t data_type);

/// Makes a tensor of little-endian `bytes`. Throws UserError if their number does not fit `type`.
Tensor tensor_from_bytes(TensorType type, Bytes bytes);

/// The bytes of an ExternalTensor lie in a file beside the model.
struct ExternalTensor {
  TensorType type;
  std::filesystem::path model;
  std::map<std::string, std::string> entries;  ///< The keys are "location", "offset" and "length".
};

/// An UnreadableTensor becomes an error only if the model's outputs need it.
struct UnreadableTensor {
  std::string reason;
};

using StoredTensor = std::variant<Tensor, ExternalTensor, UnreadableTensor>;

/// Returns the tensor's contents, or throws a UserError that gives the cause and the remedy.
Tensor load(const StoredTensor& stored);

}  // namespace onnxc

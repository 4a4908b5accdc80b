#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "frontend/narrow_types.h"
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

/// A NarrowTensor has a type that the IR lacks, and stays a list of bytes until it is loaded.
struct NarrowTensor {
  const NarrowType* type = nullptr;
  Shape shape;
  int stored_bits = 0;  ///< Each element takes this many bits of the list.
  std::variant<Tensor, ExternalTensor> bytes;
};

using StoredTensor = std::variant<Tensor, ExternalTensor, NarrowTensor, UnreadableTensor>;

/// Returns the tensor's contents, or throws a UserError that gives the cause and the remedy. A
/// NarrowTensor gives its codes.
Tensor load(const StoredTensor& stored);

/// Returns null unless `stored` is a NarrowTensor.
const NarrowType* narrow_type_of(const StoredTensor& stored);
/// Returns the bytes of `stored` that lie outside the model's file.
int64_t external_bytes(const StoredTensor& stored);

}  // namespace onnxc

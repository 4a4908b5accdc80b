#pragma once

// Just enough of ONNX's protobuf messages to write small files of float32 and float16 tensors.

#include <string>
#include <vector>

#include "ir/tensor.h"

namespace onnxc::test {

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value > 0x7F; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

inline std::string proto_field(uint64_t number, uint64_t value) {
  return varint(number << 3) + varint(value);
}

inline std::string proto_field(uint64_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

inline uint64_t data_type_of(const TensorType& type) {
  return type.element == ElementType::Float16 ? 10 : 1;
}

inline std::string tensor_proto(const std::string& name, const Tensor& tensor) {
  std::string dims;
  for (const int64_t extent : tensor.shape()) dims += proto_field(1, extent);
  const std::string raw_data(reinterpret_cast<const char*>(tensor.bytes().data()),
                             tensor.bytes().size());
  return dims + proto_field(2, data_type_of(tensor.type())) + proto_field(8, name) +
         proto_field(9, raw_data);
}

inline std::string value_info_proto(const std::string& name, const TensorType& type) {
  std::string dims;
  for (const Extent& extent : type.shape)
    dims += proto_field(
        1, extent.is_open() ? proto_field(2, to_string(extent)) : proto_field(1, extent.fixed()));
  const std::string tensor_type = proto_field(1, data_type_of(type)) + proto_field(2, dims);
  return proto_field(1, name) + proto_field(2, proto_field(1, tensor_type));
}

/// Returns a field of a node.
inline std::string integer_attribute(const std::string& name, uint64_t value) {
  return proto_field(5, proto_field(1, name) + proto_field(3, value) + proto_field(20, 2));
}

// These four are fields of a graph.

inline std::string node_proto(const std::string& op_type, const std::vector<std::string>& inputs,
                              const std::string& output, const std::string& attributes = "") {
  std::string node = attributes;
  for (const std::string& input : inputs) node += proto_field(1, input);
  return proto_field(1, node + proto_field(2, output) + proto_field(4, op_type));
}

inline std::string initializer_proto(const std::string& name, const Tensor& tensor) {
  return proto_field(5, tensor_proto(name, tensor));
}

inline std::string input_proto(const std::string& name, const TensorType& type) {
  return proto_field(11, value_info_proto(name, type));
}

inline std::string output_proto(const std::string& name, const TensorType& type) {
  return proto_field(12, value_info_proto(name, type));
}

/// Of IR version 8 and opset 17.
inline std::string model_proto(const std::string& graph) {
  return proto_field(1, 8) + proto_field(7, graph) + proto_field(8, proto_field(2, 17));
}

}  // namespace onnxc::test

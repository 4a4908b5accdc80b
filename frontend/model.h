#pragma once

// An ONNX model as plain structs, so that only its reader sees protobuf.

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "frontend/stored_tensor.h"

namespace onnxc {

/// An attribute of a kind that no operator reads: a subgraph, a sparse tensor, a list of strings.
struct OpaqueAttribute {};

using Attribute = std::variant<OpaqueAttribute, int64_t, float, std::string, std::vector<int64_t>,
                               std::vector<float>, StoredTensor>;

struct OnnxNode {
  std::string name;    ///< Its first output's, if the model gives it none.
  std::string domain;  ///< Empty for ONNX's own operators.
  std::string op_type;
  /// An omitted input or output has an empty name.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
};

/// Fixed, named, or neither.
struct Dimension {
  std::optional<int64_t> extent;
  std::string name;
};

struct OnnxInput {
  std::string name;
  std::optional<int64_t> data_type;  ///< ONNX's code; none if the input is not a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;    ///< In any order.
  std::vector<OnnxInput> inputs;  ///< Without those that have an initializer.
  std::vector<std::string> outputs;
  std::map<std::string, StoredTensor, std::less<>> initializers;
};

struct OnnxModel {
  int64_t opset = 0;  ///< Of ONNX's own operators; 0 if the model imports only other domains.
  OnnxGraph graph;
  std::set<std::pair<std::string, std::string>> functions;  ///< Each one's domain and name.
};

/// Throws UserError if `file` holds no model. Faults within a model wait until that part is used.
OnnxModel read_model(const std::filesystem::path& file);

}  // namespace onnxc

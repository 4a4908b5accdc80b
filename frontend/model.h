#pragma once

// These plain structs hold an ONNX model, so that only read_model.cpp depends on protobuf.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "frontend/stored_tensor.h"

namespace onnxc {

struct OnnxGraph;
using Subgraph = std::shared_ptr<const OnnxGraph>;

/// This stands for an attribute of a kind that no operator reads, such as a sparse tensor.
struct OpaqueAttribute {};

/// Inside a function, this stands for the value that the call gives to its attribute `name`.
struct AttributeReference {
  std::string name;
};

using Attribute = std::variant<OpaqueAttribute, int64_t, float, std::string, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, StoredTensor, Subgraph,
                               AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct OnnxNode {
  std::string name;    ///< A node without a name takes that of its first output.
  std::string domain;  ///< The domain is empty for ONNX's own operators.
  std::string op_type;
  std::string overload;  ///< The overload tells apart local functions of one name.
  /// An omitted input or output has an empty name.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  /// The node reads these values: the inputs that it has, then those that its subgraphs capture.
  std::vector<std::string> reads;
};

/// A dimension has a fixed extent, a name, or neither.
struct Dimension {
  std::optional<int64_t> extent;
  std::string name;
};

struct OnnxInput {
  std::string name;
  std::optional<int64_t> data_type;  ///< This is ONNX's type code, if the input is a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;                ///< The nodes may be in any order.
  std::vector<OnnxInput> inputs;              ///< Inputs that have an initializer are left out.
  std::vector<OnnxInput> overridable_inputs;  ///< These are the inputs that have one.
  std::vector<std::string> outputs;
  std::map<std::string, StoredTensor, std::less<>> initializers;
  /// A subgraph reads these values from the graphs around it.
  std::set<std::string> captures;
};

/// Opsets maps each domain to the version of its operators.
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct OnnxFunction {
  OnnxGraph body;
  Opsets opsets;
  std::set<std::string, std::less<>> attribute_names;
  Attributes defaults;
};

struct OnnxModel {
  OnnxGraph graph;
  Opsets opsets;
  /// These are the model's `metadata_props`. Of two entries with one key, the later counts.
  std::map<std::string, std::string> metadata;
  /// The key of a local function is its domain, name and overload.
  std::map<std::tuple<std::string, std::string, std::string>, OnnxFunction> functions;

  /// Returns the local function that `node` calls, or null.
  const OnnxFunction* function_called_by(const OnnxNode& node) const {
    const auto entry = functions.find({node.domain, node.op_type, node.overload});
    return entry == functions.end() ? nullptr : &entry->second;
  }
};

/// Reads a model, and throws UserError if `file` holds none. A fault inside the model is reported
/// only when the faulty part is used.
OnnxModel read_model(const std::filesystem::path& file);

}  // namespace onnxc

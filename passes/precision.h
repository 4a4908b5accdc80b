#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

enum class Precision {
  AsModel,  ///< Float16 only where the model has it.
  Fp32,     ///< Float16 only where the model's inputs, outputs and Casts have it.
  Fp16,
};

/// What the user allows to be rounded to Float16.
struct PrecisionOptions {
  Precision precision = Precision::AsModel;
  /// Patterns for the names of ONNX nodes. A task that holds such a node stays in Float32.
  std::vector<std::string> keep_fp32;

  bool allows_half(const Value& value) const;
  bool keeps(const Node& node) const;
};

/// Whether `pattern` is `name` itself, or a shell's glob for it in which `*` also matches a slash.
bool matches_node_name(const std::string& pattern, const std::string& name);

/// Float16 if the graph's convolutions will mostly have such factors, else Float32.
ElementType image_storage_type(const Graph& graph, const PrecisionOptions& options);

}  // namespace onnxc

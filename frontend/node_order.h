#pragma once

#include <span>
#include <string_view>
#include <unordered_set>

#include "frontend/model.h"

namespace onnxc {

/// The part of a graph that some outputs need. It points into that graph and those outputs' names.
struct NodeOrder {
  /// Each after those that it reads. Nodes that the model has in such an order keep it.
  std::vector<const OnnxNode*> nodes;
  std::span<const std::string> outputs;
  /// The outputs, and every value that the nodes read.
  std::unordered_set<std::string_view> used_values;
};

/// Throws UserError for a cycle, and for a needed value that is defined twice or not at all.
NodeOrder order_nodes(const OnnxGraph& graph, const std::vector<std::string>& outputs);

}  // namespace onnxc

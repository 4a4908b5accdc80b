#pragma once

#include <span>
#include <string_view>
#include <unordered_set>

#include "frontend/model.h"

namespace onnxc {

/// A NodeOrder is the part of a graph that some outputs need. It points into that graph and into
/// the names of those outputs.
struct NodeOrder {
  /// The nodes are in topological order. If the model's own order is one, it is kept.
  std::vector<const OnnxNode*> nodes;
  std::span<const std::string> outputs;
  /// This holds the outputs and every value that the nodes read.
  std::unordered_set<std::string_view> used_values;
};

/// Throws UserError for a cycle, and for a needed value that is defined twice or not at all.
NodeOrder order_nodes(const OnnxGraph& graph, const std::vector<std::string>& outputs);

}  // namespace onnxc

#include "passes/attention_scores.h"

#include <algorithm>

namespace onnxc {
namespace {

/// Attention scores dwarf their factors, while an MLP's hidden layer is only a few times larger.
bool are_scores(const Graph& graph, const Node& product, int64_t least_bytes) {
  constexpr int64_t kLeastGrowth = 8;
  const int64_t factors =
      (graph.type(product.inputs[0]).bytes() + graph.type(product.inputs[1]).bytes()).typical();
  return graph.type(product.output()).bytes().typical() >
         std::max(least_bytes, kLeastGrowth * factors);
}

}  // namespace

PerValue<bool> find_what_follows_scores(const Graph& graph, int64_t least_bytes) {
  PerValue<bool> follows_scores(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto follows = [&](ValueId input) { return follows_scores[input]; };
    if (node.is<MatMul>()) {
      follows_scores[node.output()] = are_scores(graph, node, least_bytes);
    } else if (node.body() != nullptr || node.is<Reshape>()) {
      follows_scores[node.output()] = std::ranges::any_of(node.inputs, follows);
    }
  }
  return follows_scores;
}

}  // namespace onnxc

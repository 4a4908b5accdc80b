#include "passes/attention_scores.h"

#include <algorithm>

namespace onnxc {
namespace {

/// The hidden layer of an MLP is at most a few times as large as its factors.
bool are_scores(const Graph& graph, const Node& product, int64_t least_bytes) {
  constexpr int64_t kLeastGrowth = 8;
  const int64_t factors =
      graph.type(product.inputs[0]).bytes() + graph.type(product.inputs[1]).bytes();
  return graph.type(product.output()).bytes() > std::max(least_bytes, kLeastGrowth * factors);
}

}  // namespace

PerValue<bool> find_what_follows_scores(const Graph& graph, int64_t least_bytes) {
  PerValue<bool> follows_scores(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto follows = [&](ValueId input) { return follows_scores[input]; };
    follows_scores[node.output()] = node.is<MatMul>()
                                        ? are_scores(graph, node, least_bytes)
                                        : (node.body() != nullptr || node.is<Reshape>()) &&
                                              std::ranges::any_of(node.inputs, follows);
  }
  return follows_scores;
}

}  // namespace onnxc

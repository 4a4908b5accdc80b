#pragma once

#include <optional>
#include <set>

#include "ir/graph.h"

namespace onnxc {

/// The nodes of a graph that compute attention, however they are spelled. For query i and key j:
///
///     scores    a MatMul of the queries and the keys
///     logit     any formula of one score, such as a scale, a bias and a mask
///     top       the greatest logit over j
///     total     the sum of exp(logit - top) over j
///     weights   exp(logit - top) / total, which masks may replace by zero
///     product   a MatMul of the weights and the values
///
/// Maps and Reshapes may lie anywhere between them, and nothing else reads what they make. A kernel
/// may therefore take the keys a tile at a time, and rescale its sums whenever the top grows.
struct Attention {
  const Node* scores = nullptr;
  const Node* top = nullptr;
  const Node* total = nullptr;
  const Node* product = nullptr;
  /// These are all nodes from the scores to the weights, in running order.
  std::vector<const Node*> nodes;
  /// Whether a mask follows the softmax, or the weights are rounded.
  bool alters_weights = false;

  // These say where the weight at the `axis_symbols` of its shape reads those three results. Only
  // the score's last coordinate depends on the key, and only its last two on the query.
  Coordinates score_at;
  Coordinates top_at;
  Coordinates total_at;

  ValueId weights() const { return product->inputs[0]; }
};

/// Returns the attention whose last product is `product`, if there is one.
std::optional<Attention> find_attention(const Graph& graph, const Uses& uses, const Node& product);

/// Returns the `nodes` of all the graph's attentions, or of those that are wanted.
std::set<const Node*> find_attention_nodes(
    const Graph& graph, const Uses& uses,
    const std::function<bool(const Attention&)>& is_wanted = {});

}  // namespace onnxc

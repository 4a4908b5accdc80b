#include "quantizer/int8/other_layers.h"

#include <algorithm>
#include <functional>
#include <map>

#include "quantizer/int8/product.h"

namespace onnxc {
namespace {

/// Calls `visit` with each product that has float weights, also within branches and loops.
/// `captured` lists the graph's inputs that are an outer graph's weights.
void visit_layers(const Graph& graph, const std::vector<ValueId>& captured,
                  const std::function<void(const Node&)>& visit) {
  PerValue<bool> is_weights(graph.values.size());
  for (const ValueId id : graph.value_ids())
    is_weights[id] = graph.values[id].constant && is_float(graph.type(id).element);
  for (const ValueId id : captured) is_weights[id] = true;
  const auto holds_weights = [&](ValueId id) { return is_weights[id]; };
  for (const Node& node : graph.nodes) {
    if (multiplies(node) && std::ranges::count_if(node.inputs, holds_weights) == 1) visit(node);
    if (!node.is_control() && !node.inputs.empty() &&
        std::ranges::all_of(node.inputs, holds_weights))
      for (const ValueId output : node.outputs) is_weights[output] = true;
    for (const SharedGraph& subgraph : subgraphs_of(node)) {
      std::vector<ValueId> inner;
      for (size_t i = node.is<While>() ? node.as<While>()->carried : 0; i < node.inputs.size(); ++i)
        if (is_weights[node.inputs[i]]) inner.push_back(subgraph->inputs[i].value);
      visit_layers(*subgraph, inner, visit);
    }
  }
}

}  // namespace

std::vector<LayerCost> list_other_layers(const Graph& graph) {
  std::map<const Node*, std::string> reasons;
  for (const Node& node : graph.nodes) reasons[&node] = "of a kind that int8 does not cover";
  for (const Product& product : find_products(graph)) reasons[&graph.nodes[product.position]] = "";
  std::vector<LayerCost> costs;
  visit_layers(graph, {}, [&](const Node& node) {
    const std::string& reason = reasons.try_emplace(&node, "within a branch or loop").first->second;
    if (!reason.empty()) costs.push_back({name_of_node(node), 0, reason});
  });
  return costs;
}

}  // namespace onnxc

#include "ir/outline.h"

#include <map>
#include <set>

namespace onnxc {

void add_captures(const Graph& whole, std::span<const Node> nodes, std::span<const ValueId> outputs,
                  std::vector<ValueId>& inputs) {
  std::set<ValueId> known(inputs.begin(), inputs.end());
  const auto capture = [&](ValueId value) {
    if (!whole.values[value].constant && known.insert(value).second) inputs.push_back(value);
  };
  for (const Node& node : nodes) {
    std::ranges::for_each(node.inputs, capture);
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  std::ranges::for_each(outputs, capture);
}

Graph outline(const Graph& whole, std::span<const Node> nodes, std::span<const ValueId> inputs,
              std::span<const ValueId> outputs, std::vector<IndexCheck> checks) {
  Graph graph{.checks = std::move(checks), .size_count = whole.size_count};
  std::map<ValueId, ValueId> copies;
  const auto inner = [&](ValueId value) {
    const auto [copy, is_new] = copies.try_emplace(value);
    if (is_new) copy->second = graph.values.add(whole.values[value]);
    return copy->second;
  };
  for (ValueId input : inputs) graph.inputs.push_back({"", inner(input)});
  for (Node node : nodes) {
    std::ranges::transform(node.inputs, node.inputs.begin(), inner);
    std::ranges::transform(node.outputs, node.outputs.begin(), inner);
    graph.nodes.push_back(std::move(node));
  }
  for (ValueId output : outputs) graph.outputs.push_back({"", output});
  graph.replace_results(inner);
  return graph;
}

}  // namespace onnxc

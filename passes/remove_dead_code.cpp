#include "passes/remove_dead_code.h"

#include <algorithm>
#include "ir/sizes.h"

namespace onnxc {

namespace {

/// Marks the values that some result needs. A control node's outputs count as needed too if a size
/// that it defines is.
PerValue<bool> find_live_values(const Graph& graph) {
  PerValue<bool> live(graph.values.size());
  for (ValueId result : graph.results()) live[result] = true;

  const bool defines_sizes = std::ranges::any_of(graph.nodes, &Node::is_control);
  std::set<int> live_sizes;
  const auto keep = [&](const std::vector<SizeSymbol>& symbols) {
    for (const SizeSymbol& symbol : symbols) live_sizes.insert(symbol.id);
  };
  for (const Port& output : graph.outputs)
    for (const Extent& extent : graph.shape(output.value)) keep(symbols_of(extent));
  for (const Requirement& requirement : graph.requirements) keep(symbols_of(requirement));

  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const Extent& size : sizes_defined_by(*node))
      live[node->outputs.front()] |= uses_any(size, live_sizes);
    if (std::ranges::none_of(node->outputs, [&](ValueId output) { return live[output]; })) continue;
    for (ValueId input : node->inputs) live[input] = true;
    if (defines_sizes) keep(symbols_of(graph, *node));
  }
  return live;
}

}  // namespace

void remove_dead_code(Graph& graph) {
  const PerValue<bool> live = find_live_values(graph);
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](ValueId output) { return live[output]; });
  };
  std::erase_if(graph.nodes, is_dead);

  PerValue<Value> old_values = std::exchange(graph.values, {});
  PerValue<std::optional<ValueId>> new_ids(old_values.size());
  const auto renumbered = [&](ValueId id) {
    if (!new_ids[id]) new_ids[id] = graph.values.add(std::move(old_values[id]));
    return *new_ids[id];
  };
  for (Port& input : graph.inputs) input.value = renumbered(input.value);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = renumbered(input);
    for (ValueId& output : node.outputs) output = renumbered(output);
  }
  graph.replace_results(renumbered);
}

}  // namespace onnxc

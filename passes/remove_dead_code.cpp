#include "passes/remove_dead_code.h"

#include <algorithm>

namespace onnxc {

void remove_dead_code(Graph& graph) {
  PerValue<bool> live(graph.values.size());
  for (ValueId result : graph.results()) live[result] = true;
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](ValueId output) { return live[output]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (ValueId input : node->inputs) live[input] = true;
  }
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

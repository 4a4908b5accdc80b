#include "passes/decoding/scatter_in_place.h"

#include <algorithm>

namespace onnxc {
namespace {

/// Returns whether a run can fail at `node`, which is one of the graph's.
bool can_fail(const Graph& graph, const Node& node) {
  const auto has_failure = [](const SharedGraph& inner) {
    return !inner->requirements.empty() || std::ranges::any_of(inner->nodes, [&](const Node& part) {
      return can_fail(*inner, part);
    });
  };
  const auto* branch = node.as<If>();
  if (branch != nullptr && branch->sizes.empty())
    return std::ranges::any_of(branch->branches, has_failure);
  return node.is_control() ||
         std::ranges::count(graph.checks, node.outputs.front(), &IndexCheck::findings) > 0;
}

/// Returns the node that makes the bytes of `value`, or null for an input or a constant.
const Node* writer_of(const Uses& uses, ValueId value) {
  const Node* node = uses.producer(value);
  while (node != nullptr && node->is<Reshape>()) node = uses.producer(node->inputs[0]);
  return node;
}

/// Returns whether the bytes of `input` are read by nothing but `scatter`, as its data.
bool is_only_data_of(const Uses& uses, ValueId input, const Node& scatter) {
  while (uses.sole_reader(input) != nullptr && uses.sole_reader(input)->is<Reshape>())
    input = uses.sole_reader(input)->output();
  return uses.sole_reader(input) == &scatter && scatter.inputs[0] == input &&
         std::ranges::count(scatter.inputs, input) == 1;
}

}  // namespace

void scatter_in_place(Graph& graph) {
  const Uses uses(graph);
  const auto last_failure = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(),
                                         [&](const Node& node) { return can_fail(graph, node); });
  for (auto node = last_failure.base(); node != graph.nodes.end(); ++node) {
    auto* scatter = std::get_if<Scatter>(&node->primitive);
    if (scatter == nullptr || scatter->combiner) continue;
    scatter->is_in_place = std::ranges::any_of(graph.states, [&](const State& state) {
      return writer_of(uses, graph.outputs[state.output].value) == &*node &&
             is_only_data_of(uses, graph.inputs[state.input].value, *node);
    });
  }
}

}  // namespace onnxc

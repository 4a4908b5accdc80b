#include "passes/repeat_shared_moves.h"

#include <map>
#include <utility>

namespace onnxc {
namespace {

bool is_taken_apart(const Graph& graph, const Uses& uses, ValueId value) {
  Extent taken = 0;
  for (const Node* reader : uses.readers(value)) {
    if (!reader->is_move() || reader->inputs.size() != 1) return false;
    taken += graph.type(reader->output()).size();
  }
  return !uses.is_output(value) && uses.readers(value).size() > 1 &&
         likely_at_most(taken, graph.type(value).size());
}

}  // namespace

void repeat_shared_moves(Graph& graph) {
  const Uses uses(graph);
  std::map<ValueId, Node> shared;
  for (const Node& node : graph.nodes)
    if ((node.is_move() && is_taken_apart(graph, uses, node.output())) || is_decoder(graph, node))
      shared.emplace(node.output(), node);

  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& input : node.inputs) {
      if (!shared.contains(input)) continue;
      Node& repeated = graph.nodes.emplace_back(shared.at(input));
      input = graph.values.add(graph.values[input]);
      repeated.outputs = {input};
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace onnxc

#include "passes/turn_reshapes_into_moves.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/coordinates.h"
#include "ir/moves.h"

namespace onnxc {
namespace {

/// If a Reshape changed the last axis, every lane of the move would pay for divisions.
bool keeps_last_axis(const Shape& from, const Shape& to) {
  return !from.empty() && !to.empty() && from.back() == to.back() && from.back().bounds().max > 1 &&
         element_count(from) != 0;
}

}  // namespace

void turn_reshapes_into_moves(Graph& graph) {
  const Uses uses(graph);
  const std::set<const Node*> in_attention = find_attention_nodes(graph, uses);
  for (Node& node : graph.nodes) {
    if (!node.is<Reshape>()) continue;
    const ValueId input = node.inputs[0];
    const Shape& to = graph.shape(node.output());
    const Node* producer = uses.producer(input);
    const bool follows_move =
        producer != nullptr && producer->is_move() && uses.sole_reader(input) != nullptr;
    if (!(follows_move || in_attention.contains(&node)) ||
        !keeps_last_axis(graph.shape(input), graph.shape(node.output())))
      continue;
    node.primitive =
        Map{element(0, graph.type(input).element,
                    coordinates_before_reshape(axis_symbols(to), to, graph.shape(input)))};
  }
}

}  // namespace onnxc

#include "passes/turn_reshapes_into_moves.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/coordinates.h"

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
    const std::span<const Extent> from = graph.shape(input);
    const std::span<const Extent> to = graph.shape(node.output());
    const Node* producer = uses.producer(input);
    const bool follows_move =
        producer != nullptr && producer->is_move() && uses.sole_reader(input) != nullptr;
    if (!(follows_move || in_attention.contains(&node)) ||
        !keeps_last_axis(graph.shape(input), graph.shape(node.output())))
      continue;
    // The trailing axes that both shapes share need no index arithmetic.
    const auto kept = static_cast<size_t>(
        std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).first - from.rbegin());
    const Coordinates at = axis_symbols(to);
    const size_t changed = to.size() - kept;
    Coordinates source = unflatten(flatten(std::span(at).first(changed), to.first(changed)),
                                   from.first(from.size() - kept));
    std::ranges::copy(std::span(at).subspan(changed), std::back_inserter(source));
    node.primitive = Map{element(0, graph.type(input).element, std::move(source))};
  }
}

}  // namespace onnxc

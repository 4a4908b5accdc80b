#include "passes/chain_moves.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

bool is_move(const Node* node) {
  return node != nullptr && node->is<Map>() && node->body()->as<Element>() != nullptr;
}

bool is_taken_apart(const Graph& graph, const Uses& uses, ValueId value) {
  int64_t taken = 0;
  for (const Node* reader : uses.readers(value)) {
    if (!is_move(reader) || reader->inputs.size() != 1) return false;
    taken += graph.type(reader->output()).size();
  }
  return !uses.is_output(value) && uses.readers(value).size() > 1 &&
         taken <= graph.type(value).size();
}

void repeat_shared_moves(Graph& graph) {
  const Uses uses(graph);
  std::map<ValueId, Node> shared;
  for (const Node& node : graph.nodes)
    if (is_move(&node) && is_taken_apart(graph, uses, node.output()))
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

/// If the last axis changed, every lane would pay for divisions.
bool keeps_last_axis(const Shape& from, const Shape& to) {
  return !from.empty() && !to.empty() && from.back() == to.back() && from.back() > 1 &&
         element_count(from) > 0;
}

void turn_reshapes_into_moves(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (!node.is<Reshape>()) continue;
    const ValueId input = node.inputs[0];
    const std::span<const int64_t> from = graph.shape(input);
    const std::span<const int64_t> to = graph.shape(node.output());
    if (!is_move(uses.producer(input)) || uses.sole_reader(input) == nullptr ||
        !keeps_last_axis(graph.shape(input), graph.shape(node.output())))
      continue;
    // The axes that both end in need no arithmetic.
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

}  // namespace

void chain_moves(Graph& graph) {
  repeat_shared_moves(graph);
  turn_reshapes_into_moves(graph);
}

}  // namespace onnxc

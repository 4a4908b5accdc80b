#include "quantizer/int8/judged_values.h"

#include <algorithm>
#include <utility>

#include "ir/sizes.h"

namespace onnxc {
namespace {

/// This tells how an error in one node reaches a value.
enum class Reached { Not, Smoothly, ByDecision };

bool holds_floats(const Graph& graph, ValueId value) {
  return graph.type(value).element == ElementType::Float32;
}

bool is_mask(const Graph& graph, ValueId value) {
  return graph.type(value).element == ElementType::Bool;
}

/// Tells for each node whether it decides by itself, or makes integers that become an output or a
/// decision. Other integers only steer arithmetic, and so does a mask that is merely an output too.
std::vector<bool> find_decisions(const Graph& graph) {
  PerValue<bool> matters(graph.values.size());
  for (const Port& output : graph.outputs) matters[output.value] = !is_mask(graph, output.value);
  std::vector<bool> decides(graph.nodes.size());
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    const Node& node = graph.nodes[position];
    decides[position] = node.is<Sort>() || node.is<Compact>() || node.is<Suppress>() ||
                        node.is<ReadSize>() ||
                        std::ranges::any_of(node.outputs, [&](ValueId output) {
                          return matters[output] && !is_float(graph.type(output).element);
                        });
    for (ValueId input : node.inputs) matters[input] |= decides[position];
  }
  return decides;
}

}  // namespace

std::set<ValueId> judged_values(const Graph& graph, size_t position) {
  const std::vector<bool> decides = find_decisions(graph);
  PerValue<Reached> reached(graph.values.size());
  reached[graph.nodes[position].output()] = Reached::Smoothly;
  std::set<int> decided_sizes;
  std::vector<ValueId> ends;
  for (size_t later = position + 1; later < graph.nodes.size(); ++later) {
    const Node& node = graph.nodes[later];
    Reached most = Reached::Not;
    for (ValueId input : node.inputs) most = std::max(most, reached[input]);
    const auto is_decided = [&](const SizeSymbol& symbol) {
      return decided_sizes.contains(symbol.id);
    };
    const bool meets_decision =
        decides[later] ||
        (!decided_sizes.empty() && std::ranges::any_of(symbols_of(graph, node), is_decided));
    if (most != Reached::Not && (meets_decision || most == Reached::ByDecision)) {
      std::ranges::copy(node.inputs, std::back_inserter(ends));
      most = Reached::ByDecision;
      for (const Extent& size : sizes_defined_by(node)) decided_sizes.insert(size.as_symbol()->id);
    }
    for (ValueId output : node.outputs) reached[output] = most;
  }
  for (const Port& output : graph.outputs) ends.push_back(output.value);

  const Uses uses(graph);
  std::set<ValueId> judged;
  while (!ends.empty()) {
    const ValueId value = ends.back();
    ends.pop_back();
    // Many paths may lead back to a value, and it is followed only once.
    if (std::exchange(reached[value], Reached::Not) != Reached::Smoothly) continue;
    const Node& producer = *uses.producer(value);
    if (producer.is_view() || !holds_floats(graph, value))
      std::ranges::copy(producer.inputs, std::back_inserter(ends));
    if (!producer.is_view() && (holds_floats(graph, value) || is_mask(graph, value)))
      judged.insert(value);
  }
  return judged;
}

}  // namespace onnxc

#include "quantizer/int8/segments.h"

#include <algorithm>

#include "ir/graph_builder.h"
#include "ir/sizes.h"
#include "passes/fold_constants.h"
#include "passes/remove_dead_code.h"

namespace onnxc {
namespace {

TensorType carrier_of(const Extent& size) { return {ElementType::Float32, {0, size}}; }

/// Returns the ids of the sizes that the control nodes of the graph and its subgraphs define.
void gather_defined_sizes(const Graph& graph, std::set<int>& ids) {
  ids.merge(sizes_defined_in(graph));
  for (const Node& node : graph.nodes)
    for (const SharedGraph& subgraph : subgraphs_of(node)) gather_defined_sizes(*subgraph, ids);
}

}  // namespace

Activations Activations::at_start(const Graph& graph, const std::vector<Tensor>& inputs) {
  Activations activations;
  std::vector<FixedShape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    activations.tensors.emplace(graph.inputs.at(i).value, inputs[i]);
    shapes.push_back(inputs[i].shape());
  }
  activations.sizes = bind_sizes(graph, shapes);
  return activations;
}

int64_t Activations::bytes() const {
  int64_t total = 0;
  for (const auto& [value, tensor] : tensors) total += std::ssize(tensor.bytes());
  return total;
}

std::vector<Segment> Segment::cut(const Graph& graph, const std::vector<size_t>& cuts,
                                  const std::set<ValueId>& watched) {
  const PerValue<bool> is_known = find_known_values(graph);
  PerValue<size_t> last_reader(graph.values.size());
  for (size_t position = 0; position < graph.nodes.size(); ++position)
    for (ValueId input : graph.nodes[position].inputs) last_reader[input] = position;
  // What is computed from constants alone, such as decoded weights, is not held for each sample.
  std::vector<Node> known_nodes;
  std::ranges::copy_if(graph.nodes, std::back_inserter(known_nodes),
                       [&](const Node& node) { return is_known[node.outputs.front()]; });

  std::vector<Segment> segments(cuts.size() + 1);
  for (size_t number = 0; number < segments.size(); ++number) {
    const size_t begin = number == 0 ? 0 : cuts[number - 1];
    const size_t end = number < cuts.size() ? cuts[number] : graph.nodes.size();
    const auto outlives = [&](ValueId value) {
      return last_reader[value] >= end || watched.contains(value);
    };
    Segment& segment = segments[number];
    Graph& own = segment.graph_;
    own = {.values = graph.values, .nodes = known_nodes, .size_count = graph.size_count};
    std::set<ValueId> at_hand;
    std::vector<Extent> defined;
    for (const Node& node : std::span(graph.nodes).subspan(begin, end - begin)) {
      if (is_known[node.outputs.front()]) continue;
      own.nodes.push_back(node);
      for (ValueId input : node.inputs)
        if (!is_known[input] && at_hand.insert(input).second) segment.inputs_.push_back(input);
      at_hand.insert(node.outputs.begin(), node.outputs.end());
      std::ranges::copy_if(node.outputs, std::back_inserter(segment.outputs_), outlives);
      std::ranges::copy(sizes_defined_by(node), std::back_inserter(defined));
    }
    std::ranges::remove_copy_if(segment.inputs_, std::back_inserter(segment.last_read_), outlives);

    GraphBuilder b(own);
    for (ValueId input : segment.inputs_)
      own.inputs.push_back({fmt::format("input_{}", own.inputs.size()), input});
    for (ValueId output : segment.outputs_)
      b.output(fmt::format("output_{}", own.outputs.size()), output);
    for (const Extent& size : defined) {
      segment.defined_sizes_.push_back(size.as_symbol()->id);
      b.output(fmt::format("output_{}", own.outputs.size()),
               b.map(carrier_of(size).shape,
                     [](const Coordinates&) { return literal(ElementType::Float32, 0); }));
    }
    remove_dead_code(own);

    std::set<int> own_sizes;
    gather_defined_sizes(own, own_sizes);
    for (const SizeSymbol& symbol : symbols_of(own)) {
      if (own_sizes.contains(symbol.id)) continue;
      segment.needed_sizes_.push_back(symbol.id);
      b.input(fmt::format("input_{}", own.inputs.size()), carrier_of(Extent(symbol)));
    }
  }
  return segments;
}

void Segment::run(const Program& program, Activations& activations) const {
  if (!graph_.outputs.empty()) {
    std::vector<Tensor> inputs;
    inputs.reserve(graph_.inputs.size());
    for (ValueId input : inputs_) inputs.push_back(activations.tensors.at(input));
    for (const int id : needed_sizes_)
      inputs.emplace_back(carrier_of(activations.sizes.at(id)), Bytes());
    const std::vector<Tensor> outputs = program(inputs);
    auto next = outputs.begin();
    for (ValueId output : outputs_) activations.tensors.insert_or_assign(output, *next++);
    for (const int id : defined_sizes_) activations.sizes[id] = next++->shape().back();
  }
  for (ValueId input : last_read_) activations.tensors.erase(input);
}

}  // namespace onnxc

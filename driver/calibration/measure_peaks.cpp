#include "driver/calibration/measure_peaks.h"

#include <algorithm>
#include <cmath>

#include "driver/data/data_set.h"
#include "ir/graph_builder.h"
#include "passes/half_hazards.h"
#include "passes/remove_dead_code.h"
#include "support/progress_bar.h"

namespace onnxc {
namespace {

/// Each port is a Float32 scalar, with the name of the node whose peak it is.
using PeakPorts = std::vector<Port>;

PeakPorts add_peaks(Graph& graph);

ValueId add_peak(GraphBuilder& b, ValueId value) {
  return b.reduce(Combiner::Max, {}, b.shape(value),
                  [&](const Coordinates&, const Coordinates& at) {
                    const Expr magnitude = abs(cast(b.read(value, at), ElementType::Float32));
                    return select(magnitude < INFINITY, magnitude, 0);
                  });
}

/// Marks the floats that depend on an input. Left out are an operator's inner results that always
/// stay Float32, such as a norm's squares, which say nothing of the operator's own result.
PerValue<bool> find_measured_values(const Graph& graph) {
  const Uses uses(graph);
  const PerValue<bool> hazards = find_half_hazards(graph);
  PerValue<bool> varies(graph.values.size());
  PerValue<bool> is_measured(graph.values.size());
  for (const Port& input : graph.inputs) varies[input.value] = true;
  for (const Node& node : graph.nodes) {
    const auto is_in_operator = [&](const Node* reader) {
      return reader->origin.onnx_nodes == node.origin.onnx_nodes;
    };
    for (const ValueId output : node.outputs) {
      varies[output] = node.inputs.empty() ||
                       std::ranges::any_of(node.inputs, [&](ValueId id) { return varies[id]; });
      const bool is_inner =
          !uses.is_output(output) && std::ranges::all_of(uses.readers(output), is_in_operator);
      is_measured[output] = varies[output] && is_float(graph.type(output).element) &&
                            !node.origin.onnx_nodes.empty() && !(is_inner && hazards[output]);
    }
  }
  return is_measured;
}

/// Makes an If or a While also give the peaks within it: a branch that is not taken gives 0, and a
/// loop one for each trip. Returns those new outputs.
PeakPorts pass_peaks_out(Graph& graph, Node& node) {
  std::vector<Graph> subgraphs;
  std::vector<PeakPorts> inner;
  for (const SharedGraph& subgraph : subgraphs_of(node))
    inner.push_back(add_peaks(subgraphs.emplace_back(*subgraph)));
  auto* loop = std::get_if<While>(&node.primitive);
  const TensorType type{ElementType::Float32, loop != nullptr ? Shape{loop->trip} : Shape{}};
  const Tensor zero = Tensor::from<float>({ElementType::Float32, {}}, {0});
  PeakPorts outer;
  for (size_t owner = 0; owner < subgraphs.size(); ++owner) {
    for (const Port& peak : inner[owner]) {
      for (size_t i = 0; i < subgraphs.size(); ++i) {
        GraphBuilder b(subgraphs[i]);
        b.output(peak.name, i == owner ? peak.value : b.constant(zero));
      }
      outer.push_back({peak.name, node.outputs.emplace_back(graph.values.add({type}))});
    }
  }
  if (loop != nullptr) loop->body = std::make_shared<Graph>(std::move(subgraphs[0]));
  if (auto* choice = std::get_if<If>(&node.primitive))
    for (size_t i = 0; i < subgraphs.size(); ++i)
      choice->branches[i] = std::make_shared<Graph>(std::move(subgraphs[i]));
  return outer;
}

/// Each reduction directly follows its tensor, so that no tensor lives longer for it.
PeakPorts add_peaks(Graph& graph) {
  const PerValue<bool> is_measured = find_measured_values(graph);
  GraphBuilder b(graph);
  PeakPorts peaks;
  for (Node& node : std::exchange(graph.nodes, {})) {
    std::vector<Port> tensors;
    for (const ValueId output : node.outputs)
      if (is_measured[output]) tensors.push_back({node.origin.onnx_nodes.back(), output});
    std::ranges::move(pass_peaks_out(graph, node), std::back_inserter(tensors));
    graph.nodes.push_back(std::move(node));
    for (const Port& tensor : tensors) peaks.push_back({tensor.name, add_peak(b, tensor.value)});
  }
  return peaks;
}

}  // namespace

Peaks measure_peaks(Graph graph, const Samples& samples, const ProgramBuilder& build,
                    Console& console) {
  remove_dead_code(graph);
  const PeakPorts ports = add_peaks(graph);
  if (ports.empty()) return {};
  graph.outputs = ports;
  // An artifact's outputs must have distinct names.
  for (size_t i = 0; i < ports.size(); ++i) graph.outputs[i].name = fmt::format("onnxc:peak{}", i);

  ProgressBar progress(console, "measuring tensors", samples.size());
  const Program program = build(std::move(graph));
  Peaks peaks;
  for (size_t sample = 0; sample < samples.size(); ++sample, progress.advance()) {
    const std::vector<Tensor> measured = run_on_sample(program, samples, sample);
    for (size_t i = 0; i < ports.size(); ++i)
      peaks[ports[i].name] = std::max(peaks[ports[i].name], measured[i].float_at(0));
  }
  return peaks;
}

}  // namespace onnxc

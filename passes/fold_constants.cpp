#include "passes/fold_constants.h"

#include <algorithm>

#include "ir/evaluator.h"

namespace onnxc {
namespace {

constexpr int64_t kAlwaysFoldedBytes = int64_t{1} << 20;
constexpr int64_t kLargestGrowth = 4;

bool should_fold(const Graph& graph, const Node& node) {
  int64_t input_bytes = 0;
  for (ValueId input : node.inputs) {
    if (!graph.values[input].constant) return false;
    input_bytes += graph.type(input).bytes();
  }
  return graph.type(node.output).bytes() <=
         std::max(kAlwaysFoldedBytes, kLargestGrowth * input_bytes);
}

}  // namespace

void fold_constants(Graph& graph) {
  PerValue<int> remaining_uses(graph.values.size());
  for (const Port& output : graph.outputs) ++remaining_uses[output.value];
  for (const Node& node : graph.nodes)
    for (ValueId input : node.inputs) ++remaining_uses[input];

  for (Node& node : std::exchange(graph.nodes, {})) {
    if (!should_fold(graph, node)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (ValueId input : node.inputs) operands.push_back(*graph.values[input].constant);
    graph.values[node.output].constant = evaluate(graph, node, operands);
    for (ValueId input : node.inputs)
      if (--remaining_uses[input] == 0) graph.values[input].constant.reset();
  }
}

}  // namespace onnxc

#include "passes/fold_constants.h"

#include <algorithm>

#include "ir/evaluator.h"
#include "ir/quantization.h"
#include "ir/sizes.h"
#include "ir/work.h"

namespace onnxc {
namespace {

/// Folding should take time in proportion to the weights. Costlier nodes are left to run time.
bool is_quick_to_fold(const Graph& graph, const Node& node, int64_t input_bytes) {
  constexpr double kAlwaysFoldedWork = 1 << 26;
  constexpr double kMostWorkPerByte = 128;
  return evaluation_work(graph, node) <=
         std::max(kAlwaysFoldedWork, kMostWorkPerByte * static_cast<double>(input_bytes));
}

bool should_fold(const Graph& graph, const Node& node) {
  if (dequantizes_bytes(graph, node) || is_decoder(graph, node)) return false;
  int64_t input_bytes = 0;
  for (ValueId input : node.inputs) {
    if (!graph.values[input].constant) return false;
    input_bytes += graph.type(input).bytes().fixed();
  }
  if (node.is_control() || !symbols_of(graph, node).empty()) return false;
  int64_t output_bytes = 0;
  for (ValueId output : node.outputs) output_bytes += graph.type(output).bytes().fixed();
  return is_worth_storing(output_bytes, input_bytes) && is_quick_to_fold(graph, node, input_bytes);
}

/// A check with constant findings would pass in every run, or fail in every run.
void settle_constant_checks(Graph& graph) {
  std::erase_if(graph.checks, [&](const IndexCheck& index_check) {
    const std::optional<Tensor>& findings = graph.values[index_check.findings].constant;
    try {
      if (findings) require_no_findings(index_check, *findings);
    } catch (const FailedCheck& failure) {
      throw UserError("{}. No input can change that: check any --dim and --shape flags",
                      failure.what());
    }
    return findings.has_value();
  });
}

}  // namespace

bool is_worth_storing(int64_t result_bytes, int64_t input_bytes) {
  constexpr int64_t kAlwaysFoldedBytes = int64_t{1} << 20;
  constexpr int64_t kLargestGrowth = 4;
  return result_bytes <= std::max(kAlwaysFoldedBytes, kLargestGrowth * input_bytes);
}

PerValue<bool> find_known_values(const Graph& graph) {
  PerValue<bool> known(graph.values.size());
  for (ValueId id : graph.value_ids()) known[id] = graph.values[id].constant.has_value();
  for (const Node& node : graph.nodes)
    for (ValueId output : node.outputs)
      known[output] = is_fixed(graph.shape(output)) && !node.is_control() &&
                      std::ranges::all_of(node.inputs, [&](ValueId id) { return known[id]; });
  return known;
}

void fold_constants(Graph& graph) {
  PerValue<int> remaining_uses(graph.values.size());
  for (ValueId result : graph.results()) ++remaining_uses[result];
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
    for (size_t i = 0; Tensor & output : evaluate(graph, node, operands))
      graph.values[node.outputs[i++]].constant = std::move(output);
    for (ValueId input : node.inputs)
      if (--remaining_uses[input] == 0) graph.values[input].constant.reset();
  }
  settle_constant_checks(graph);
}

}  // namespace onnxc

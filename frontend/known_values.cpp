#include "frontend/known_values.h"

#include <algorithm>
#include <unordered_set>

#include "frontend/messages.h"
#include "ir/evaluator.h"
#include "ir/quantization.h"
#include "ir/work.h"

namespace onnxc {
namespace {

/// This size covers any shape, list of pads or scalar. Weights are folded later, by the passes.
constexpr int64_t kMaxFoldedElements = 64;

// These limits are in the units of `evaluation_work`: one for a node, and one for the whole model.
constexpr double kMaxFoldingWork = 1 << 15;
constexpr double kMaxWorkOnDemand = 1 << 27;

bool folds_at_once(const Graph& graph, const Node& node) {
  // A float16 sum may overflow, so it is not folded until the passes have widened it.
  const TensorType& result = graph.type(node.outputs.front());
  if (result.element == ElementType::Float16 && (node.is<Reduce>() || node.is<Pool>()))
    return false;
  if (dequantizes_bytes(graph, node)) return false;
  const auto is_constant = [&](ValueId input) { return graph.values[input].constant.has_value(); };
  return std::ranges::all_of(node.inputs, is_constant) &&
         result.size().fixed() <= kMaxFoldedElements &&
         evaluation_work(graph, node) <= kMaxFoldingWork;
}

}  // namespace

void KnownValues::fold_new_nodes() {
  for (; inputs_noted_ < graph_.inputs.size(); ++inputs_noted_)
    if (const ValueId input = graph_.inputs[inputs_noted_].value; graph_.type(input).size() != 0)
      input_behind_.emplace(input, inputs_noted_);
    else
      computed_.emplace(input, Tensor(graph_.type(input), {}));

  std::vector<Node>& nodes = graph_.nodes;
  const auto first_new = nodes.begin() + nodes_noted_;
  std::vector<Node> added(std::make_move_iterator(first_new), std::make_move_iterator(nodes.end()));
  nodes.erase(first_new, nodes.end());
  for (Node& node : added) {
    if (folds_at_once(graph_, node)) {
      for (size_t i = 0; Tensor & output : compute(node))
        graph_.values[node.outputs[i++]].constant = std::move(output);
      continue;
    }
    for (ValueId output : node.outputs) {
      for (ValueId input : node.inputs)
        if (!is_known(input)) input_behind_.emplace(output, input_behind_.at(input));
      producers_.emplace(output, nodes.size());
    }
    nodes.push_back(std::move(node));
  }
  nodes_noted_ = std::ssize(nodes);
}

const Node* KnownValues::producer(ValueId value) const {
  const auto entry = producers_.find(value);
  return entry == producers_.end() ? nullptr : &graph_.nodes[entry->second];
}

Tensor KnownValues::value_of(ValueId value) {
  fold_new_nodes();
  if (!is_known(value))
    throw Unsupported("it depends on the data in the model's input {}",
                      quote(graph_.inputs[input_behind_.at(value)].name));
  const std::vector<size_t> positions = nodes_behind(value);
  for (size_t position : positions) work_done_ += evaluation_work(graph_, graph_.nodes[position]);
  if (work_done_ > kMaxWorkOnDemand) throw Unsupported("it takes too much work to compute");
  for (size_t position : positions) {
    const Node& node = graph_.nodes[position];
    for (size_t i = 0; Tensor & output : compute(node))
      computed_.emplace(node.outputs[i++], std::move(output));
  }
  return *find(value);
}

const Tensor* KnownValues::find(ValueId value) const {
  if (const std::optional<Tensor>& constant = graph_.values[value].constant) return &*constant;
  const auto entry = computed_.find(value);
  return entry == computed_.end() ? nullptr : &entry->second;
}

std::vector<Tensor> KnownValues::compute(const Node& node) const {
  std::vector<Tensor> operands;
  operands.reserve(node.inputs.size());
  for (ValueId input : node.inputs) operands.push_back(*find(input));
  return evaluate(graph_, node, operands);
}

std::vector<size_t> KnownValues::nodes_behind(ValueId value) const {
  std::vector<size_t> positions;
  std::unordered_set<size_t> seen;
  for (std::vector<ValueId> pending = {value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (find(next) != nullptr || !seen.insert(producers_.at(next)).second) continue;
    positions.push_back(producers_.at(next));
    const std::vector<ValueId>& inputs = graph_.nodes[positions.back()].inputs;
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  std::ranges::sort(positions);
  return positions;
}

}  // namespace onnxc

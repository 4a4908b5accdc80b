#include "ir/task.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "ir/printer.h"

namespace onnxc {

const Node* Task::anchor() const {
  const auto found =
      std::ranges::find_if(body.nodes, [](const Node& node) { return !node.is<Map>(); });
  return found == body.nodes.end() ? nullptr : &*found;
}

std::vector<std::string> Task::onnx_nodes() const {
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (const Node& node : body.nodes)
    for (const std::string& onnx_node : node.origin.onnx_nodes)
      if (seen.insert(onnx_node).second) names.push_back(onnx_node);
  return names;
}

int64_t Task::flops() const {
  const int64_t outputs = result().type.size();
  const Node* heavy = anchor();
  if (heavy == nullptr) return outputs;
  if (const auto* reduce = heavy->as<Reduce>()) return outputs * element_count(reduce->extents);
  if (const auto* pool = heavy->as<Pool>()) return outputs * element_count(taps_of(pool->window));
  if (heavy->is<Recurrence>()) {
    const Shape& states = result().type.shape;
    return 2 * states[1] * (states[2] - 1) * body.type(heavy->inputs[1]).size();
  }
  if (heavy->is_irregular()) return body.type(heavy->inputs.back()).size();
  if (heavy->is<MatMul>()) return 2 * outputs * body.shape(heavy->inputs[0]).back();
  return 2 * outputs * element_count(std::span(body.shape(heavy->inputs[1])).subspan(1));
}

std::string Task::key() const {
  std::vector<std::string> parts;
  parts.reserve(body.inputs.size() + body.nodes.size());
  for (const Port& input : body.inputs) parts.push_back(print_declaration(body, input.value));
  for (const Node& node : body.nodes) parts.push_back(print_node(body, node));
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace onnxc

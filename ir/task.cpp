#include "ir/task.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "ir/printer.h"
#include "ir/sizes.h"
#include "ir/work.h"

namespace onnxc {
namespace {

std::string name_of_task(const std::vector<const Node*>& nodes) {
  constexpr size_t kMostParts = 5;
  constexpr size_t kLongestName = 60;  // Some OpenCL drivers name files after kernels.
  // A task with several heavy nodes leaves its data movement out of its name.
  const bool is_joined =
      std::ranges::count_if(nodes, [](const Node* node) { return !node->is<Map>(); }) > 1;
  std::vector<std::string> parts;
  for (const Node* node : nodes) {
    if (is_joined && node->is_move()) continue;
    const std::string& label = node->origin.label;
    if (!label.empty() && parts.size() < kMostParts &&
        std::ranges::find(parts, label) == parts.end())
      parts.push_back(label);
  }
  std::string name;
  for (const std::string& part : parts) name += (name.empty() ? "" : "_") + part;
  return name.empty() ? "copy" : name.substr(0, kLongestName);
}

}  // namespace

Task make_task(const Graph& graph, const std::vector<const Node*>& nodes) {
  Task task{.name = name_of_task(nodes), .outputs = nodes.back()->outputs};
  std::map<ValueId, ValueId> inner;
  for (const Node* node : nodes) {
    Node copy = *node;
    for (ValueId& input : copy.inputs) {
      if (!inner.contains(input)) {
        inner[input] = task.body.values.add(graph.values[input]);
        task.body.inputs.push_back({"", inner[input]});
        task.inputs.push_back(input);
      }
      input = inner[input];
    }
    for (ValueId& output : copy.outputs) {
      inner[output] = task.body.values.add(graph.values[output]);
      output = inner[output];
    }
    task.body.nodes.push_back(std::move(copy));
  }
  for (ValueId output : task.outputs) task.body.outputs.push_back({"", inner[output]});
  return task;
}

const Node* Task::anchor() const {
  if (!stages.empty()) return nullptr;
  const auto found =
      std::ranges::find_if(body.nodes, [](const Node& node) { return !node.is<Map>(); });
  return found == body.nodes.end() ? nullptr : &*found;
}

bool Task::decodes_weights() const {
  return std::ranges::any_of(body.nodes, [&](const Node& node) { return is_decoder(body, node); });
}

std::vector<Task> Task::split() const {
  std::vector<Task> parts;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const size_t end = stage + 1 < stages.size() ? stages[stage + 1].first_node : body.nodes.size();
    std::vector<const Node*> nodes;
    for (size_t node = stages[stage].first_node; node < end; ++node)
      nodes.push_back(&body.nodes[node]);
    parts.push_back(make_task(body, nodes));
  }
  return parts;
}

std::vector<std::string> Task::onnx_nodes() const {
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (const Node& node : body.nodes)
    for (const std::string& onnx_node : node.origin.onnx_nodes)
      if (seen.insert(onnx_node).second) names.push_back(onnx_node);
  return names;
}

Extent Task::exact_flops() const {
  if (is_control()) return 0;
  if (!stages.empty()) {
    Extent total = 0;
    for (const Task& stage : split()) total += stage.exact_flops();
    return total;
  }
  const Node* heavy = anchor();
  if (heavy == nullptr) return result().type.size();
  const bool multiplies = heavy->is<Conv>() || heavy->is<MatMul>() || heavy->is<Recurrence>();
  Extent count = multiplies ? 2 : 1;
  for (const Extent& extent : iteration_space(body, *heavy)) count *= extent;
  return count;
}

std::string Task::key() const {
  std::vector<std::string> parts;
  parts.reserve(body.inputs.size() + body.nodes.size());
  for (const Port& input : body.inputs) parts.push_back(print_declaration(body, input.value));
  for (const Node& node : body.nodes) parts.push_back(print_node(body, node));
  for (const SizeSymbol& symbol : symbols_of(body)) parts.push_back(print(symbol));
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::vector<const Task*> TaskGraph::kernel_tasks() const {
  std::vector<const Task*> all;
  for (const Task& task : tasks) {
    if (!task.is_control()) all.push_back(&task);
    for (const TaskGraph& subprogram : task.subprograms)
      std::ranges::copy(subprogram.kernel_tasks(), std::back_inserter(all));
  }
  return all;
}

TaskGraph program_of(const Task& task) {
  TaskGraph program{task.body, {task}};
  Graph& graph = program.graph;
  std::erase_if(graph.inputs,
                [&](const Port& input) { return graph.values[input.value].constant.has_value(); });
  for (const SizeSymbol& symbol : symbols_of(task.body))
    graph.inputs.push_back(
        {symbol.name, graph.values.add({{ElementType::UInt8, {0, Extent(symbol)}}})});
  Task& alone = program.tasks.front();
  alone.sizes.clear();
  std::ranges::transform(task.body.inputs, alone.inputs.begin(), &Port::value);
  std::ranges::transform(task.body.outputs, alone.outputs.begin(), &Port::value);
  return program;
}

}  // namespace onnxc

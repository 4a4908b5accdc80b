#include "passes/merge_common_subexpressions.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace onnxc {
namespace {

/// Small tensors of indices are merged, since exporters repeat them for each use. A single Int32 is
/// probably a zero point, and merging equal ones would make a task's key depend on its calibration.
bool is_mergeable(const Tensor& constant) {
  constexpr int64_t kMostElements = 64;
  const ElementType type = constant.type().element;
  if (type == ElementType::Int32 && constant.size() == 1) return false;
  return !is_float(type) && constant.size() <= kMostElements;
}

void merge_constants(const Graph& graph, PerValue<ValueId>& replacement) {
  std::map<std::pair<std::string, std::string>, ValueId> first_with;
  for (ValueId id : graph.value_ids()) {
    const std::optional<Tensor>& constant = graph.values[id].constant;
    if (!constant || !is_mergeable(*constant)) continue;
    const std::string bytes(reinterpret_cast<const char*>(constant->bytes().data()),
                            constant->bytes().size());
    replacement[id] =
        first_with.try_emplace({to_string(constant->type()), bytes}, id).first->second;
  }
}

/// Returns whether `input` is a single scale or zero point. Those are compared by value, as the
/// literals in a Map's body are.
bool is_scalar_parameter(const Graph& graph, const Node& node, ValueId input) {
  return node.is_quantization() && graph.values[input].constant && graph.type(input).rank() == 0;
}

size_t hash_of(const Graph& graph, const Node& node) {
  size_t hash = node.body() != nullptr ? node.body()->hash() : node.primitive.index();
  for (ValueId input : node.inputs)
    hash = hash * 1000003 + (is_scalar_parameter(graph, node, input)
                                 ? graph.values[input].constant->at(0).integer()
                                 : static_cast<size_t>(input));
  for (const Extent& extent : graph.shape(node.outputs.front()))
    hash = hash * 1000003 + extent.hash();
  return hash;
}

bool computes_the_same(const Graph& graph, const Node& a, const Node& b) {
  const auto same_input = [&](ValueId x, ValueId y) {
    return x == y || (is_scalar_parameter(graph, a, x) &&
                      graph.values[x].constant == graph.values[y].constant);
  };
  const auto same_output = [&](ValueId x, ValueId y) {
    return graph.type(x) == graph.type(y) && graph.values[x].layout == graph.values[y].layout;
  };
  return a.primitive == b.primitive && std::ranges::equal(a.inputs, b.inputs, same_input) &&
         std::ranges::equal(a.outputs, b.outputs, same_output);
}

/// A later check with the same findings could never be the one that fails a run.
void drop_repeated_checks(Graph& graph) {
  PerValue<bool> is_checked(graph.values.size());
  for (IndexCheck& index_check : std::exchange(graph.checks, {}))
    if (!std::exchange(is_checked[index_check.findings], true))
      graph.checks.push_back(std::move(index_check));
}

}  // namespace

void merge_common_subexpressions(Graph& graph) {
  PerValue<ValueId> replacement;
  for (ValueId id : graph.value_ids()) replacement.add(id);
  merge_constants(graph, replacement);

  std::unordered_multimap<size_t, size_t> kept_by_hash;
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& input : node.inputs) input = replacement[input];
    const size_t hash = hash_of(graph, node);
    auto [kept, end] = kept_by_hash.equal_range(hash);
    while (kept != end && !computes_the_same(graph, graph.nodes[kept->second], node)) ++kept;
    if (kept != end) {
      for (size_t i = 0; i < node.outputs.size(); ++i)
        replacement[node.outputs[i]] = graph.nodes[kept->second].outputs[i];
    } else {
      kept_by_hash.emplace(hash, graph.nodes.size());
      graph.nodes.push_back(std::move(node));
    }
  }
  graph.replace_results([&](ValueId result) { return replacement[result]; });
  drop_repeated_checks(graph);
}

}  // namespace onnxc

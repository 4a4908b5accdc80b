#include "ir/graph.h"

#include <algorithm>

#include "ir/coordinates.h"

namespace onnxc {

FixedShape taps_of(const Window& window) {
  FixedShape taps;
  for (const WindowAxis& axis : window) taps.push_back(axis.taps);
  return taps;
}

Scalar identity_of(Combiner combiner, ElementType type) {
  switch (combiner) {
    case Combiner::Sum: return *literal(type, 0).constant();
    case Combiner::Product: return *literal(type, 1).constant();
    case Combiner::Min: return highest(type);
    case Combiner::Max: return lowest(type);
  }
  throw InternalError("unknown combiner");
}

Op op_of(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return Op::Add;
    case Combiner::Product: return Op::Mul;
    case Combiner::Min: return Op::Min;
    case Combiner::Max: return Op::Max;
  }
  throw InternalError("unknown combiner");
}

StepSymbols::StepSymbols(const TensorType& output, int64_t product_count) {
  const Shape& shape = output.shape;
  const Coordinates axes =
      axis_symbols(Shape{shape.at(0), shape.at(1), shape.at(2) - 1, shape.at(4)});
  group = axes[0];
  sequence = axes[1];
  step = axes[2];
  unit = axes[3];
  int id = static_cast<int>(axes.size());
  while (std::ssize(slots) < shape[3].fixed())
    slots.push_back(symbol({"slot", id++}, {output.element}));
  while (std::ssize(products) < product_count)
    products.push_back(symbol({"product", id++}, {output.element}));
}

std::vector<Expr> StepSymbols::all() const {
  return joined(joined({group, sequence, step, unit}, slots), products);
}

const Expr* Node::body() const {
  if (const auto* map = as<Map>()) return &map->body;
  if (const auto* reduce = as<Reduce>()) return &reduce->body;
  return nullptr;
}

std::vector<ValueId> Graph::value_ids() const {
  std::vector<ValueId> ids(values.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<ValueId>(i);
  return ids;
}

std::vector<ValueId> Graph::results() const {
  std::vector<ValueId> all;
  all.reserve(outputs.size() + checks.size());
  for (const Port& output : outputs) all.push_back(output.value);
  for (const IndexCheck& index_check : checks) all.push_back(index_check.findings);
  return all;
}

void Graph::replace_results(const std::function<ValueId(ValueId)>& replacement) {
  for (Port& output : outputs) output.value = replacement(output.value);
  for (IndexCheck& index_check : checks) index_check.findings = replacement(index_check.findings);
}

Uses::Uses(const Graph& graph)
    : producers_(graph.values.size()),
      readers_(graph.values.size()),
      is_output_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (ValueId output : node.outputs) producers_[output] = &node;
    for (ValueId input : node.inputs)
      if (readers_[input].empty() || readers_[input].back() != &node)
        readers_[input].push_back(&node);
  }
  for (ValueId result : graph.results()) is_output_[result] = true;
}

const Node* Uses::sole_reader(ValueId id) const {
  return readers_[id].size() == 1 && !is_output_[id] ? readers_[id].front() : nullptr;
}

std::vector<SharedGraph> subgraphs_of(const Node& node) {
  if (const auto* branch = node.as<If>()) return {branch->branches.begin(), branch->branches.end()};
  if (const auto* loop = node.as<While>()) return {loop->body};
  return {};
}

bool is_decoder(const Graph& graph, const Node& node) {
  const auto is_constant = [&](ValueId input) { return graph.values[input].constant.has_value(); };
  const auto is_packed = [&](ValueId input) { return graph.values[input].is_packed; };
  return node.is<Map>() && std::ranges::all_of(node.inputs, is_constant) &&
         std::ranges::any_of(node.inputs, is_packed);
}

ShortSums short_sums_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->short_sums;
  return node.is<MatMul>() ? node.as<MatMul>()->short_sums : ShortSums{};
}

bool may_skip_zeros(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->may_skip_zeros;
  return node.is<MatMul>() && node.as<MatMul>()->may_skip_zeros;
}

FactorRounding rounding_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->rounding;
  return node.is<MatMul>() ? node.as<MatMul>()->rounding : FactorRounding::None;
}

bool is_depthwise(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  return conv != nullptr && conv->groups == graph.shape(node.inputs[0])[kChannelAxis] &&
         conv->groups == graph.shape(node.output())[kChannelAxis];
}

bool suits_winograd(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->must_be_direct || conv->groups != 1 || conv->window.size() > 2)
    return false;
  const auto overlaps = [](const WindowAxis& axis) { return axis.taps > axis.stride; };
  return graph.values[node.inputs[1]].constant && std::ranges::any_of(conv->window, overlaps);
}

std::vector<Coordinates> reads_of(const Node& node, ValueId value) {
  std::vector<Coordinates> reads;
  if (node.body() == nullptr) return reads;
  for (const Expr& expr : post_order(*node.body())) {
    const auto* read = expr.as<Element>();
    if (read != nullptr && node.inputs[read->input] == value) reads.push_back(expr.operands());
  }
  return reads;
}

bool reads_pointwise(const Graph& graph, const Node& node, ValueId value) {
  if (node.is_quantization())
    return node.inputs[0] == value && std::ranges::count(node.inputs, value) == 1;
  if (!node.is<Map>() || graph.shape(node.output()) != graph.shape(value)) return false;
  const Coordinates own = axis_symbols(graph.shape(value));
  return std::ranges::all_of(reads_of(node, value),
                             [&](const Coordinates& read) { return read == own; });
}

}  // namespace onnxc

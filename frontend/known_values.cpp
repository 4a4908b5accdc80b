#include "frontend/known_values.h"

#include <algorithm>
#include <unordered_set>

#include "frontend/element_tracer.h"
#include "frontend/messages.h"
#include "frontend/size_formulas.h"
#include "ir/coordinates.h"
#include "ir/evaluator.h"
#include "ir/quantization.h"
#include "ir/sizes.h"
#include "ir/work.h"

namespace onnxc {
namespace {

/// A longer formula is left to kernels, since each of its readers would repeat it.
constexpr size_t kLongestFormula = 256;

// These limits are in the units of `evaluation_work`: one for a node, and one for the whole model.
constexpr double kMaxFoldingWork = 1 << 15;
constexpr double kMaxWorkOnDemand = 1 << 27;

/// Only small results are folded here. Weights are folded later, by the passes.
bool folds_at_once(const Graph& graph, const Node& node) {
  // A float16 sum may overflow, so it is not folded until the passes have widened it.
  const TensorType& result = graph.type(node.outputs.front());
  if (result.element == ElementType::Float16 && (node.is<Reduce>() || node.is<Pool>()))
    return false;
  if (node.is_control() || dequantizes_bytes(graph, node)) return false;
  const auto is_constant = [&](ValueId input) { return graph.values[input].constant.has_value(); };
  return std::ranges::all_of(node.inputs, is_constant) && is_small(result.shape) &&
         evaluation_work(graph, node) <= kMaxFoldingWork && symbols_of(graph, node).empty();
}

/// Returns the shortest spelling of a formula in sizes.
Expr shortened(const Expr& formula) {
  if (const std::optional<Scalar> number = constant_of(formula))
    return literal(formula.element(), *number);
  const std::optional<Extent> extent = extent_of_formula(formula);
  return extent ? formula_of(*extent, formula.element()) : formula;
}

Map listing(const std::vector<Expr>& elements, const Shape& shape) {
  const Expr offset = flatten(axis_symbols(shape), shape);
  Expr body = elements[0];
  for (size_t i = 1; i < elements.size(); ++i) body = select(offset < i, body, elements[i]);
  return {body};
}

}  // namespace

void KnownValues::fold_new_nodes() {
  for (; inputs_noted_ < graph_.inputs.size(); ++inputs_noted_)
    if (const ValueId input = graph_.inputs[inputs_noted_].value; graph_.type(input).size() != 0)
      data_behind_.emplace(input, graph_.inputs[inputs_noted_].name);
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
    if (find_formulas(node)) {
      Value& result = graph_.values[node.output()];
      const std::vector<Expr>& elements = formulas_.at(node.output());
      if (std::ranges::none_of(elements, &Expr::is_open)) {
        result.constant = Tensor::generate(
            result.type, [&](int64_t i) { return elements[i].constant().value(); });
        formulas_.erase(node.output());
        continue;
      }
      node.primitive = listing(elements, result.type.shape);
      node.inputs.clear();
    }
    note_sources(node);
    for (ValueId output : node.outputs) producers_.emplace(output, nodes.size());
    nodes.push_back(std::move(node));
  }
  nodes_noted_ = std::ssize(nodes);
}

bool KnownValues::find_formulas(const Node& node) {
  if (node.is_irregular() || node.outputs.size() > 1) return false;
  const Shape& shape = graph_.shape(node.output());
  const auto is_promising = [&](ValueId input) {
    return size_behind_.contains(input) || partly_known_.contains(input) ||
           (node.is<Concat>() && is_known(input));
  };
  const bool uses_sizes = node.body() != nullptr && node.body()->is_open();
  if (!is_small(shape) || !(uses_sizes || std::ranges::any_of(node.inputs, is_promising)) ||
      evaluation_work(graph_, node) > kMaxFoldingWork)
    return false;

  const int64_t count = element_count(shape).fixed();
  std::vector<Expr> elements;
  for (int64_t offset = 0; offset < count; ++offset) {
    const std::optional<Expr> formula =
        ElementTracer(graph_, *this).result_of(node, unflatten(offset, shape));
    if (formula && reads_nothing(*formula) && post_order(*formula).size() <= kLongestFormula)
      elements.push_back(shortened(*formula));
  }
  if (std::ssize(elements) == count)
    return formulas_.emplace(node.output(), std::move(elements)).second;
  if (!elements.empty()) partly_known_.insert(node.output());
  return false;
}

void KnownValues::note_sources(const Node& node) {
  const auto data =
      std::ranges::find_if(node.inputs, [&](ValueId input) { return depends_on_data(input); });
  if (data != node.inputs.end() || node.is_control()) {
    const std::string input = data != node.inputs.end() ? data_behind_.at(*data) : "";
    for (ValueId output : node.outputs) data_behind_.emplace(output, input);
    return;
  }
  std::optional<Extent> size;
  for (ValueId input : node.inputs)
    if (size_behind_.contains(input)) size = size_behind_.at(input);
  if (const std::vector<SizeSymbol> symbols = symbols_of(graph_, node); !symbols.empty())
    size = Extent(symbols.front());
  if (size)
    for (ValueId output : node.outputs) size_behind_.emplace(output, *size);
}

std::optional<Expr> KnownValues::formula_in_sizes(ValueId value, const Coordinates& at) const {
  const auto entry = formulas_.find(value);
  if (entry == formulas_.end()) return std::nullopt;
  const Shape& shape = graph_.shape(value);
  const std::optional<Scalar> offset = flatten(at, shape).constant();
  if (!offset || !is_inside(at, shape).is_integer(1)) return std::nullopt;
  return entry->second[offset->integer()];
}

Expr KnownValues::traced(const Expr& formula) {
  fold_new_nodes();
  return rewrite(formula, [&](const Expr& part, const Coordinates& at) -> std::optional<Expr> {
    const auto* read = part.as<Element>();
    if (read == nullptr) return std::nullopt;
    return ElementTracer(graph_, *this).element_of(static_cast<ValueId>(read->input), at);
  });
}

const Node* KnownValues::producer(ValueId value) const {
  const auto entry = producers_.find(value);
  return entry == producers_.end() ? nullptr : &graph_.nodes[entry->second];
}

Tensor KnownValues::value_of(ValueId value) {
  fold_new_nodes();
  if (const auto data = data_behind_.find(value); data != data_behind_.end())
    throw DependsOnData("it depends on the data{}",
                        data->second.empty() ? "" : " in the model's input " + quote(data->second));
  if (const auto size = size_behind_.find(value); size != size_behind_.end()) {
    const std::string& flag = size->second.as_symbol()->fixing_flag;
    if (flag.empty())
      throw DependsOnData("it depends on the size {}, which only a run knows", size->second);
    throw OpenExtentError("it depends on the open size {}; add {}", size->second, flag);
  }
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

#include "passes/quantized/rewriter.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "ir/evaluator.h"

namespace onnxc {

void Rewriter::run(const Rule& rule) {
  {
    const Uses uses(graph_);
    for (ValueId value : graph_.value_ids())
      if (uses.sole_reader(value) == nullptr) shared_.insert(value);
  }
  PerValue<ValueId> replacement;
  for (ValueId value : graph_.value_ids()) replacement.add(value);

  for (Node& node : std::exchange(graph_.nodes, {})) {
    for (ValueId& input : node.inputs) input = replacement[input];
    b.set_origin(node.origin);
    if (const std::optional<ValueId> result = rule(node)) {
      replacement[node.output()] = *result;
      if (is_shared(node.output())) shared_.insert(*result);
    } else {
      graph_.nodes.push_back(std::move(node));
    }
  }
  graph_.replace_results([&](ValueId result) { return replacement[result]; });
}

std::optional<Node> Rewriter::producer(ValueId value) {
  for (; indexed_nodes_ < graph_.nodes.size(); ++indexed_nodes_)
    for (ValueId output : graph_.nodes[indexed_nodes_].outputs)
      producers_.emplace(output, indexed_nodes_);
  const auto found = producers_.find(value);
  if (found == producers_.end()) return std::nullopt;
  return graph_.nodes[found->second];
}

Expr Rewriter::read(ValueId value) const {
  return b.read(value, axis_symbols(graph_.shape(value)));
}

Expr Rewriter::formula(const Node& node) const {
  const Coordinates at = axis_symbols(graph_.shape(node.output()));
  return node.is<Map>() ? formula_at(node, at, reader())
                        : quantization_formula(graph_, node, at, reader());
}

QuantizedElement Rewriter::quantized_element(const Node& node) const {
  return onnxc::quantized_element(graph_, node, axis_symbols(graph_.shape(node.output())),
                                  reader());
}

ValueId Rewriter::materialize(const Shape& shape, const Expr& formula) {
  if (formula.as<Element>() != nullptr && graph_.shape(source_of(formula)) == shape &&
      formula == read(source_of(formula)))
    return source_of(formula);
  return b.map(shape, [&](const Coordinates&) { return formula; });
}

Expr Rewriter::unfolded(Expr formula, std::vector<Origin>& passed) {
  while (formula.as<Element>() != nullptr) {
    const std::optional<Node> node = producer(source_of(formula));
    if (!node || !(node->is<Map>() || node->is<Reshape>())) break;
    const Shape& shape = graph_.shape(node->output());
    const Coordinates at = formula.operands();
    // A read outside a tensor gives zero, which the producer's formula might not.
    if (element_count(shape) == 0 || !is_inside(at, shape).is_integer(1)) break;
    passed.push_back(node->origin);
    formula =
        node->is<Map>()
            ? formula_at(*node, at, reader())
            : b.read(node->inputs[0], unflatten(flatten(at, shape), graph_.shape(node->inputs[0])));
  }
  return formula;
}

std::optional<QuantizedElement> Rewriter::dequantized(const Expr& formula,
                                                      std::vector<Origin>& passed) {
  if (formula.as<Element>() == nullptr) return std::nullopt;
  const std::optional<Node> node = producer(source_of(formula));
  if (!node || !node->is<Dequantize>() ||
      !is_inside(formula.operands(), graph_.shape(node->output())).is_integer(1))
    return std::nullopt;
  passed.push_back(node->origin);
  return onnxc::quantized_element(graph_, *node, formula.operands(), reader());
}

bool Rewriter::is_known(const Expr& formula) const {
  return !formula.is_open() && std::ranges::all_of(post_order(formula), [&](const Expr& expr) {
    return expr.as<Element>() == nullptr || graph_.values[source_of(expr)].constant;
  });
}

Tensor Rewriter::tabulate(const Expr& formula, const Shape& shape) const {
  Graph table;
  GraphBuilder builder(table);
  Expr own = rewrite(formula, [&](const Expr& expr, const Coordinates& at) -> std::optional<Expr> {
    if (expr.as<Element>() == nullptr) return std::nullopt;
    return builder.read(builder.constant(*graph_.values[source_of(expr)].constant), at);
  });
  builder.output("", builder.map(shape, [&](const Coordinates&) { return own; }));
  return evaluate(table, {}).front();
}

Tensor Rewriter::tabulate(const Expr& formula) const {
  const std::vector<Expr> axes = axes_of(formula);
  if (axes.empty()) return tabulate(formula, {1});
  Shape shape;
  for (const Expr& axis : axes) shape.push_back(axis.bounds().max + 1);
  const Coordinates packed = axis_symbols(shape);
  Coordinates at(axes.back().as<Symbol>()->id + 1, 0);
  for (size_t i = 0; i < axes.size(); ++i) at[axes[i].as<Symbol>()->id] = packed[i];
  return tabulate(at_coordinates(formula, at), shape);
}

bool Rewriter::is_always(const Expr& formula, const std::function<bool(double)>& test) const {
  if (!is_known(formula)) return false;
  const Tensor values = tabulate(formula);
  for (int64_t i = 0, size = values.size(); i < size; ++i)
    if (!test(values.float_at(i))) return false;
  return true;
}

ValueId Rewriter::parameter(const Shape& shape, const Expr& formula) {
  const std::vector<Expr> axes = axes_of(formula);
  Shape varying(axes.empty() ? 0 : shape.size(), 1);
  for (const Expr& axis : axes) varying[axis.as<Symbol>()->id] = shape[axis.as<Symbol>()->id];
  return is_known(formula) ? b.constant(tabulate(formula, varying)) : materialize(varying, formula);
}

Expr Rewriter::precomputed(const Expr& formula) {
  if (!is_known(formula)) return formula;
  const std::vector<Expr> axes = axes_of(formula);
  int64_t entries = 1;
  for (const Expr& axis : axes) entries *= axis.bounds().max + 1;
  int64_t sources = 1;
  for (const Expr& expr : post_order(formula))
    if (expr.as<Element>() != nullptr) sources += graph_.type(source_of(expr)).size().fixed();
  if (entries > sources) return formula;
  return b.read(b.constant(tabulate(formula)), axes.empty() ? Coordinates{0} : axes);
}

Origin merged_origin(const std::vector<Origin>& passed, const Origin& origin) {
  std::vector<Origin> all(passed.rbegin(), passed.rend());
  all.push_back(origin);
  Origin merged;
  for (const Origin& part : all) {
    // A layer's types already show that it is quantised, so its name leaves those labels out.
    if (!part.label.empty() && part.label.find("quantize") == std::string::npos &&
        !merged.label.ends_with(part.label))
      merged.label += (merged.label.empty() ? "" : "_") + part.label;
    for (const std::string& name : part.onnx_nodes)
      if (std::ranges::count(merged.onnx_nodes, name) == 0) merged.onnx_nodes.push_back(name);
  }
  return merged;
}

std::vector<Expr> axes_of(const Expr& formula) {
  std::vector<Expr> axes = post_order(formula);
  std::erase_if(axes, [](const Expr& expr) { return expr.as<Symbol>() == nullptr; });
  std::ranges::sort(axes, {}, [](const Expr& axis) { return axis.as<Symbol>()->id; });
  return axes;
}

Expr at_coordinates(const Expr& formula, const Coordinates& at) {
  return rewrite(formula, [&](const Expr& expr, const Coordinates&) -> std::optional<Expr> {
    if (const auto* axis = expr.as<Symbol>()) return at.at(axis->id);
    return std::nullopt;
  });
}

}  // namespace onnxc

#include "ir/graph_builder.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "ir/work.h"

namespace onnxc {
namespace {

/// Formulas name tensors by their ValueId; a node names them by their place among its inputs.
Expr number_inputs(const Expr& formula, std::vector<ValueId>& inputs) {
  return rewrite(formula, [&](const Expr& expr, const Coordinates& at) -> std::optional<Expr> {
    const auto* read = expr.as<Element>();
    if (read == nullptr) return std::nullopt;
    const auto value = static_cast<ValueId>(read->input);
    const int position = static_cast<int>(std::ranges::find(inputs, value) - inputs.begin());
    if (position == std::ssize(inputs)) inputs.push_back(value);
    return element(position, expr.element(), at);
  });
}

}  // namespace

ValueId GraphBuilder::input(std::string name, TensorType type) {
  element_count(type.shape);  // Refuses an impossible shape.
  const ValueId value = graph_.values.add({std::move(type), {}, {}});
  graph_.inputs.push_back({std::move(name), value});
  return value;
}

void GraphBuilder::output(std::string name, ValueId value) {
  graph_.outputs.push_back({std::move(name), value});
}

ValueId GraphBuilder::constant(Tensor tensor) {
  TensorType type = tensor.type();
  return graph_.values.add({std::move(type), {}, std::move(tensor)});
}

Expr GraphBuilder::read(ValueId value, Coordinates at) const {
  const Value& source = graph_.values[value];
  check(std::ssize(at) == source.type.rank(), "there is one coordinate for each axis");
  if (source.constant && at.empty()) return literal(source.type.element, source.constant->at(0));
  return element(static_cast<int>(value), source.type.element, std::move(at));
}

ValueId GraphBuilder::map(Shape shape, const Formula& formula) {
  element_count(shape);  // Refuses an impossible shape before the formula computes with it.
  std::vector<ValueId> inputs;
  const Expr body = number_inputs(formula(axis_symbols(shape)), inputs);
  return add(Map{body}, std::move(inputs), {body.element(), std::move(shape)});
}

ValueId GraphBuilder::elementwise(const std::vector<ValueId>& operands,
                                  const ElementwiseFormula& formula) {
  Shape result;
  for (ValueId operand : operands) result = broadcast_shapes(result, shape(operand));
  return map(result, [&](const Coordinates& at) {
    std::vector<Expr> elements;
    elements.reserve(operands.size());
    for (ValueId operand : operands)
      elements.push_back(read(operand, broadcast_coordinates(at, shape(operand))));
    return formula(elements);
  });
}

ValueId GraphBuilder::copy(ValueId value, Layout layout) {
  const ValueId result = map(shape(value), [&](const Coordinates& at) { return read(value, at); });
  graph_.values[result].layout = layout;
  return result;
}

ValueId GraphBuilder::reduce(Combiner combiner, Shape shape, Shape extents,
                             const ReducedFormula& formula) {
  // Refuse impossible shapes before the formula computes with them.
  element_count(shape);
  element_count(extents);
  std::vector<ValueId> inputs;
  const Coordinates over = axis_symbols(extents, static_cast<int>(shape.size()));
  const Expr body = number_inputs(formula(axis_symbols(shape), over), inputs);
  return add(Reduce{combiner, std::move(extents), body}, std::move(inputs),
             {body.element(), std::move(shape)});
}

ValueId GraphBuilder::pool(ValueId image, Pool pool, const Shape& output_extents) {
  return add(std::move(pool), {image},
             image_type(image, shape(image).at(kChannelAxis), output_extents));
}

ValueId GraphBuilder::conv(ValueId image, ValueId weights, Conv conv, const Shape& output_extents) {
  return add(std::move(conv), {image, weights},
             image_type(image, shape(weights).at(0), output_extents));
}

ValueId GraphBuilder::matmul(ValueId lhs, ValueId rhs) {
  const Shape left = shape(lhs);
  const Shape right = shape(rhs);
  check(left.size() >= 2 && right.size() >= 2, "a MatMul takes matrices");
  Shape result = broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  result.insert(result.end(), {left[left.size() - 2], right.back()});
  return add(MatMul{}, {lhs, rhs}, {type(lhs).element, result});
}

ValueId GraphBuilder::reshape(ValueId value, Shape shape) {
  const Value& source = graph_.values[value];
  if (source.type.shape == shape) return value;
  if (source.constant) return constant(source.constant->reshaped(std::move(shape)));
  return add(Reshape{}, {value}, {source.type.element, std::move(shape)});
}

ValueId GraphBuilder::concat(const std::vector<ValueId>& parts, int axis) {
  TensorType result = type(parts.at(0));
  result.shape.at(axis) = 0;
  std::vector<ValueId> filled;
  for (ValueId part : parts) {
    result.shape[axis] += shape(part).at(axis);
    if (shape(part)[axis] > 0) filled.push_back(part);
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return add(Concat{axis}, std::move(filled), std::move(result));
}

ValueId GraphBuilder::scan(ValueId value, int axis, Combiner combiner) {
  const ValueId lines = as_lines(value, axis);
  return reshape(add(Scan{combiner}, {lines}, type(lines)), shape(value));
}

ValueId GraphBuilder::sort(ValueId value, int axis, Sort sort, int64_t count) {
  const ValueId lines = as_lines(value, axis);
  TensorType places{ElementType::Int64, shape(lines)};
  Shape result = shape(value);
  places.shape[kLineAxis] = result[axis] = count;
  return reshape(add(sort, {lines}, std::move(places)), std::move(result));
}

ValueId GraphBuilder::scatter(ValueId data, ValueId places, ValueId updates, int axis,
                              Scatter scatter) {
  if (type(updates).size() == 0) return data;
  const std::vector inputs{as_lines(data, axis), as_lines(places, axis), as_lines(updates, axis)};
  return reshape(add(scatter, inputs, type(inputs[0])), shape(data));
}

ValueId GraphBuilder::recurrence(ValueId first_state, ValueId matrices, int64_t steps,
                                 const StepFormula& formula) {
  TensorType states = type(first_state);
  states.shape.insert(states.shape.begin() + 2, 1 + steps);
  if (steps == 0) return reshape(first_state, states.shape);
  std::vector inputs{first_state, matrices};
  Recurrence recurrence{formula(StepSymbols(states, shape(matrices).at(1)))};
  for (Recurrence::Phase& stage : recurrence.phases)
    for (Expr& result : stage.results) result = number_inputs(result, inputs);
  return add(std::move(recurrence), std::move(inputs), std::move(states));
}

ValueId GraphBuilder::as_lines(ValueId value, int axis) {
  const Shape extents = shape(value);
  return reshape(value, {element_count(std::span(extents).first(axis)), extents.at(axis),
                         element_count(std::span(extents).subspan(axis + 1))});
}

ValueId GraphBuilder::add(Primitive primitive, std::vector<ValueId> inputs, TensorType type) {
  // An empty tensor needs no computing, so no later stage meets a node without work.
  if (type.size() == 0) return constant(Tensor(std::move(type), {}));
  const ValueId output = graph_.values.add({std::move(type), {}, {}});
  graph_.nodes.push_back({std::move(primitive), std::move(inputs), {output}, origin_});
  if (iteration_count(graph_, graph_.nodes.back()) > kMaxIterations)
    throw UserError("it takes more than 2^56 operations to compute");
  return output;
}

TensorType GraphBuilder::image_type(ValueId image, int64_t channels, const Shape& extents) const {
  TensorType result{type(image).element, {shape(image).at(0), channels}};
  result.shape.insert(result.shape.end(), extents.begin(), extents.end());
  return result;
}

Expr formula_at(const Node& node, const Coordinates& axes,
                const std::function<Expr(ValueId, const Coordinates&)>& read) {
  return rewrite(*node.body(), [&](const Expr& expr, const Coordinates& at) -> std::optional<Expr> {
    if (const auto* axis = expr.as<Symbol>()) return axes.at(axis->id);
    if (const auto* wanted = expr.as<Element>()) return read(node.inputs[wanted->input], at);
    return std::nullopt;
  });
}

Expr concatenated_element(const GraphBuilder& b, const std::vector<ValueId>& parts, int axis,
                          const Coordinates& at) {
  std::optional<Expr> result;
  int64_t start = 0;
  for (ValueId part : parts) {
    Coordinates within = at;
    within[axis] = at[axis] - start;
    const Expr element = b.read(part, within);
    result = result ? select(at[axis] < start, *result, element) : element;
    start += b.shape(part)[axis];
  }
  return result.value();
}

}  // namespace onnxc

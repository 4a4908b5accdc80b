#include "ir/graph_builder.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "ir/sizes.h"
#include "ir/work.h"

namespace onnxc {
namespace {

/// Formulas name tensors by ValueId, but a node's body names them by their index among its inputs.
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

std::vector<ValueId> with_parameters(ValueId tensor, const Quantization& quantization) {
  std::vector inputs{tensor};
  if (quantization.scale) inputs.push_back(*quantization.scale);
  if (quantization.zero_point) inputs.push_back(*quantization.zero_point);
  return inputs;
}

}  // namespace

ValueId GraphBuilder::input(std::string name, TensorType type) {
  element_count(type.shape);  // This throws if the shape is impossible.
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

Extent GraphBuilder::new_size(SizeSymbol symbol) {
  symbol.id = graph_.size_count++;
  return Extent(std::move(symbol));
}

Extent GraphBuilder::read_size(ValueId scalar, SizeSymbol symbol) {
  Extent size = new_size(std::move(symbol));
  if (size.is_open()) add(ReadSize{size}, {scalar}, type(scalar));
  return size;
}

void GraphBuilder::require(const Extent& condition, std::vector<MessagePart> message) {
  Requirement requirement{condition, std::move(message)};
  if (condition == 0) throw UserError("{}", message_of(requirement, {}));
  if (condition.is_open() &&
      std::ranges::count(graph_.requirements, condition, &Requirement::condition) == 0)
    graph_.requirements.push_back(std::move(requirement));
}

Expr GraphBuilder::read(ValueId value, Coordinates at) const {
  const Value& source = graph_.values[value];
  check(std::ssize(at) == source.type.rank(), "there is one coordinate for each axis");
  if (source.constant && at.empty()) return literal(source.type.element, source.constant->at(0));
  return element(static_cast<int>(value), source.type.element, std::move(at));
}

ValueId GraphBuilder::map(Shape shape, const Formula& formula) {
  element_count(shape);  // This refuses an impossible shape before the formula computes with it.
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
  // These calls refuse impossible shapes before the formula computes with them.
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
  if (source.constant && element_count(shape) == source.type.size())
    return constant(source.constant->reshaped(std::move(shape)));
  return add(Reshape{}, {value}, {source.type.element, std::move(shape)});
}

ValueId GraphBuilder::concat(const std::vector<ValueId>& parts, int axis) {
  TensorType result = type(parts.at(0));
  result.shape.at(axis) = 0;
  std::vector<ValueId> filled;
  for (ValueId part : parts) {
    result.shape[axis] += shape(part).at(axis);
    if (shape(part)[axis] != 0) filled.push_back(part);
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return add(Concat{axis}, std::move(filled), std::move(result));
}

ValueId GraphBuilder::quantize(ValueId floats, const Quantization& quantization) {
  return add(Quantize{quantization.axis, quantization.block}, with_parameters(floats, quantization),
             {type(quantization.zero_point.value()).element, shape(floats)});
}

ValueId GraphBuilder::dequantize(ValueId integers, const Quantization& quantization) {
  return add(Dequantize{quantization.axis, quantization.block},
             with_parameters(integers, quantization),
             {quantization.scale ? ElementType::Float32 : ElementType::Int32, shape(integers)});
}

ValueId GraphBuilder::scan(ValueId value, int axis, Combiner combiner) {
  const ValueId lines = as_lines(value, axis);
  return reshape(add(Scan{combiner}, {lines}, type(lines)), shape(value));
}

GraphBuilder::Sorted GraphBuilder::sort(ValueId value, int axis, Sort sort, const Extent& count) {
  const ValueId lines = as_lines(value, axis);
  TensorType kept = type(lines);
  Shape result = shape(value);
  kept.shape[kLineAxis] = result[axis] = count;
  const std::vector<ValueId> outputs =
      add_with_outputs(sort, {lines}, {{ElementType::Int64, kept.shape}, kept});
  return {reshape(outputs[0], result), reshape(outputs[1], result)};
}

ValueId GraphBuilder::scatter(ValueId data, ValueId indices, ValueId updates, int axis,
                              Scatter scatter) {
  if (type(updates).size() == 0) return data;
  const std::vector inputs{as_lines(data, axis), as_lines(indices, axis), as_lines(updates, axis)};
  return reshape(add(scatter, inputs, type(inputs[0])), shape(data));
}

ValueId GraphBuilder::recurrence(ValueId first_state, ValueId matrices, const Extent& steps,
                                 const StepFormula& formula) {
  TensorType states = type(first_state);
  states.shape.insert(states.shape.begin() + 2, 1 + steps);
  if (steps == 0) return reshape(first_state, states.shape);
  std::vector inputs{first_state, matrices};
  Recurrence recurrence{formula(StepSymbols(states, shape(matrices).at(1).fixed()))};
  for (Recurrence::Phase& phase : recurrence.phases)
    for (Expr& result : phase.results) result = number_inputs(result, inputs);
  return add(std::move(recurrence), std::move(inputs), std::move(states));
}

ValueId GraphBuilder::as_lines(ValueId value, int axis) {
  const Shape extents = shape(value);
  return reshape(value, {element_count(std::span(extents).first(axis)), extents.at(axis),
                         element_count(std::span(extents).subspan(axis + 1))});
}

ValueId GraphBuilder::add(Primitive primitive, std::vector<ValueId> inputs, TensorType type) {
  return add_with_outputs(std::move(primitive), std::move(inputs), {std::move(type)}).front();
}

std::vector<ValueId> GraphBuilder::add_with_outputs(Primitive primitive,
                                                    std::vector<ValueId> inputs,
                                                    std::vector<TensorType> types) {
  // An empty tensor becomes a constant, so that no pass meets a node without work.
  const bool is_empty =
      std::ranges::all_of(types, [](const TensorType& type) { return type.size() == 0; }) &&
      !std::holds_alternative<If>(primitive) && !std::holds_alternative<While>(primitive);
  std::vector<ValueId> outputs;
  outputs.reserve(types.size());
  for (TensorType& type : types)
    outputs.push_back(is_empty ? constant(Tensor(std::move(type), {}))
                               : graph_.values.add({std::move(type), {}, {}}));
  if (is_empty) return outputs;
  graph_.nodes.push_back({std::move(primitive), std::move(inputs), outputs, origin_});
  if (!graph_.nodes.back().is_control() &&
      iteration_count(graph_, graph_.nodes.back()) > kMaxIterations)
    throw UserError("it takes more than 2^56 operations to compute");
  return outputs;
}

ValueId GraphBuilder::rebuild(const Node& original, Shape shape, const ReducedFormula& formula) {
  if (const auto* reduction = original.as<Reduce>())
    return reduce(reduction->combiner, std::move(shape), reduction->extents, formula);
  return map(std::move(shape), [&](const Coordinates& at) { return formula(at, {}); });
}

ValueId GraphBuilder::inherit_precision(ValueId original, ValueId value) {
  graph_.values[value].was_half = graph_.values[original].was_half;
  return value;
}

TensorType GraphBuilder::image_type(ValueId image, const Extent& channels,
                                    const Shape& extents) const {
  TensorType result{type(image).element, {shape(image).at(0), channels}};
  result.shape.insert(result.shape.end(), extents.begin(), extents.end());
  return result;
}

Expr formula_at(const Node& node, const Coordinates& axes, const ElementReader& read) {
  return rewrite(*node.body(), [&](const Expr& expr, const Coordinates& at) -> std::optional<Expr> {
    if (const auto* axis = expr.as<Symbol>()) return axes.at(axis->id);
    if (const auto* wanted = expr.as<Element>()) return read(node.inputs[wanted->input], at);
    return std::nullopt;
  });
}

Expr concatenated_element(const GraphBuilder& b, const std::vector<ValueId>& parts, int axis,
                          const Coordinates& at) {
  std::optional<Expr> result;
  Extent start = 0;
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

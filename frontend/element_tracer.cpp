#include "frontend/element_tracer.h"

#include "frontend/known_values.h"
#include "frontend/size_formulas.h"
#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {

Expr ElementTracer::element_of(ValueId value, Coordinates at) {
  for (Expr& coordinate : at) coordinate = index_of(coordinate);
  const auto& [type, shape] = graph_.type(value);
  const Expr is_within = is_inside(at, shape);
  if (is_within.is_integer(0)) return literal(type, 0);

  if (const std::optional<Tensor>& constant = graph_.values[value].constant)
    if (const std::optional<Scalar> offset = flatten(at, shape).constant();
        offset && is_within.is_integer(1))
      return literal(type, constant->at(offset->integer()));
  if (const std::optional<Expr> formula = known_.formula_in_sizes(value, at)) return *formula;

  const Node* node = known_.producer(value);
  if (node != nullptr && (is_small(shape) || !known_.depends_on_data(value)) && steps_left_-- > 0)
    if (const std::optional<Expr> result = result_of(*node, at))
      return select(is_within, *result, 0);
  return element(static_cast<int>(value), type, std::move(at));
}

std::optional<Expr> ElementTracer::result_of(const Node& node, const Coordinates& at) {
  const TensorType& type = graph_.type(node.outputs.front());
  // A Float16 tensor rounds what is written to it, which a formula would leave out.
  if (type.element == ElementType::Float16) return std::nullopt;
  if (node.is<Map>())
    return formula_at(
        node, at, [&](ValueId input, const Coordinates& from) { return element_of(input, from); });
  if (node.is<Reshape>())
    return element_of(node.inputs[0],
                      unflatten(flatten(at, type.shape), graph_.shape(node.inputs[0])));
  if (const auto* concat = node.as<Concat>()) return result_of_concat(node, concat->axis, at);
  return node.is<Reduce>() ? result_of_reduce(node, at) : std::nullopt;
}

std::optional<Expr> ElementTracer::result_of_concat(const Node& node, int axis, Coordinates at) {
  for (ValueId part : node.inputs) {
    const Extent& length = graph_.shape(part)[axis];
    const Expr is_in_part = at[axis] < length;
    if (is_in_part.is_integer(1)) return element_of(part, at);
    if (!is_in_part.is_integer(0)) break;
    at[axis] = at[axis] - length;
  }
  return std::nullopt;
}

std::optional<Expr> ElementTracer::result_of_reduce(const Node& node, const Coordinates& at) {
  const auto& [combiner, extents, body] = *node.as<Reduce>();
  const bool order_matters =
      is_float(body.element()) && (combiner == Combiner::Sum || combiner == Combiner::Product);
  if (!is_small(extents) || order_matters) return std::nullopt;
  std::optional<Expr> result;
  for (int64_t offset = 0, count = element_count(extents).fixed(); offset < count; ++offset) {
    const Expr term =
        formula_at(node, joined(at, unflatten(offset, extents)),
                   [&](ValueId input, const Coordinates& from) { return element_of(input, from); });
    result = result ? operate(op_of(combiner), {*result, term}) : term;
  }
  return result;
}

}  // namespace onnxc

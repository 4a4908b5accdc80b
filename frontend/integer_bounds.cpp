#include "frontend/integer_bounds.h"

#include "ir/coordinates.h"
#include "ir/index_algebra.h"

namespace onnxc {
namespace {

/// The search goes back through at most this many nodes. Giving up only costs a run-time check.
constexpr int kDeepestSearch = 64;

/// Returns whether an Interval, which is signed, can describe values of the type.
bool is_bounded_type(ElementType type) { return !is_float(type) && type != ElementType::UInt64; }

/// A result that leaves its type's range wraps around, and may then be anything.
Interval wrapped(Interval bounds, ElementType type) {
  const Interval all = bounds_of_type(type);
  return all.contains(bounds) ? bounds : all;
}

Interval bounds_of_operation(Op op, const std::vector<Interval>& operands) {
  if (op == Op::Cast) return operands[0];
  std::vector<Expr> stand_ins;
  stand_ins.reserve(operands.size());
  for (const Interval& operand : operands) stand_ins.push_back(symbol({"operand"}, {}, operand));
  return bounds_of(op, stand_ins);
}

/// Returns the bounds of a reduction over up to `count` elements that each lie within given bounds.
Interval bounds_of_combination(Combiner combiner, Interval term, int64_t count) {
  if (combiner == Combiner::Sum) return bounds_of_operation(Op::Mul, {term, {1, count}});
  return combiner == Combiner::Product ? Interval{} : term;
}

Interval bounds_of_constant(const Tensor& tensor) {
  Interval bounds{INT64_MAX, INT64_MIN};
  for (int64_t i = 0, size = tensor.size(); i < size; ++i)
    bounds = hull(bounds, {tensor.at(i).integer(), tensor.at(i).integer()});
  return tensor.size() > 0 ? bounds : Interval{0, 0};
}

}  // namespace

Interval bounds_of_type(ElementType type) {
  if (!is_bounded_type(type)) return {};
  return {lowest(type).integer(), highest(type).integer()};
}

Interval IntegerBounds::of(ValueId value, int depth) {
  if (const auto entry = found_.find(value); entry != found_.end()) return entry->second;
  const ElementType type = graph_.type(value).element;
  if (!is_bounded_type(type)) return {};
  Interval bounds;
  if (const std::optional<Tensor>& constant = graph_.values[value].constant) {
    bounds = bounds_of_constant(*constant);
  } else if (const Node* node = known_.producer(value); node != nullptr && depth < kDeepestSearch) {
    bounds = of_result(*node, value, depth + 1);
  }
  return found_[value] = wrapped(bounds, type);
}

Interval IntegerBounds::of_result(const Node& node, ValueId output, int depth) {
  if (node.is<Map>()) return of_body(node, depth);
  if (const auto* reduce = node.as<Reduce>())
    return bounds_of_combination(reduce->combiner, of_body(node, depth),
                                 element_count(reduce->extents).fixed());
  if (const auto* scan = node.as<Scan>())
    return bounds_of_combination(scan->combiner, of(node.inputs[0], depth),
                                 graph_.shape(output)[kLineAxis].fixed());
  if (node.is<Sort>() && output == node.outputs.front())
    return Interval::below(graph_.shape(node.inputs[0])[kLineAxis].fixed());
  if (!node.is_view() && !node.is<Sort>()) return {};
  Interval bounds = of(node.inputs[0], depth);
  for (ValueId part : node.inputs) bounds = hull(bounds, of(part, depth));
  return bounds;
}

Interval IntegerBounds::of_body(const Node& node, int depth) {
  std::unordered_map<Expr, Interval> parts;
  const auto bounds_of_part = [&](const Expr& part) -> Interval {
    const ElementType type = part.element();
    if (type == ElementType::Index) return part.bounds();
    if (!is_bounded_type(type) || type == ElementType::Bool) return bounds_of_type(type);
    if (const std::optional<Scalar> number = part.constant())
      return {number->integer(), number->integer()};
    if (const auto* read = part.as<Element>()) {
      const ValueId input = node.inputs[read->input];
      const bool may_read_zero = !is_inside(part.operands(), graph_.shape(input)).is_integer(1);
      return may_read_zero ? hull(of(input, depth), {0, 0}) : of(input, depth);
    }
    std::vector<Interval> operands;
    for (const Expr& operand : part.operands()) operands.push_back(parts.at(operand));
    return wrapped(bounds_of_operation(part.as<Operation>()->op, operands), type);
  };
  for (const Expr& part : post_order(*node.body())) parts.emplace(part, bounds_of_part(part));
  return parts.at(*node.body());
}

}  // namespace onnxc

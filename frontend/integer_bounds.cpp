#include "frontend/integer_bounds.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "ir/index_algebra.h"

namespace onnxc {
namespace {

/// The search goes back through at most this many nodes. Giving up only costs a run-time check.
constexpr int kDeepestSearch = 64;

/// Returns whether an Interval, which is signed, can describe values of the type.
bool is_bounded_type(ElementType type) { return !is_float(type) && type != ElementType::UInt64; }

Range to_range(Interval bounds) { return {bounds.min, bounds.max}; }

Interval to_interval(const Range& range) {
  return {range.least.bounds().min, range.greatest.bounds().max};
}

Range hull_of_ranges(const Range& a, const Range& b) {
  return {min(a.least, b.least), max(a.greatest, b.greatest)};
}

/// A result that leaves its type's range wraps around, and may then be anything.
Range wrapped(const Range& bounds, ElementType type) {
  const Interval all = bounds_of_type(type);
  return all.contains(to_interval(bounds)) ? bounds : to_range(all);
}

Range bounds_of_operation(Op op, const std::vector<Range>& operands) {
  if (op == Op::Cast) return operands[0];
  if (op == Op::Select) return hull_of_ranges(operands[1], operands[2]);
  std::vector<Expr> stand_ins;
  stand_ins.reserve(operands.size());
  for (int id = 0; const Range& operand : operands)
    stand_ins.push_back(operand.least == operand.greatest
                            ? Expr(operand.least)
                            : index_symbol({"operand", id++}, operand));
  const Interval bounds = bounds_of(op, stand_ins);
  const bool is_arithmetic = op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Div ||
                             op == Op::Rem || op == Op::Min || op == Op::Max;
  if (!is_arithmetic || std::ranges::none_of(stand_ins, &Expr::is_open)) return to_range(bounds);
  return Expr::intern(Operation{op}, stand_ins, {}, bounds).range();
}

/// Returns the bounds of a reduction over up to `count` elements that each lie within given bounds.
Range bounds_of_combination(Combiner combiner, const Range& term, const Extent& count,
                            ElementType type) {
  const int64_t fewest = std::min<int64_t>(count.bounds().min, 1);
  if (combiner == Combiner::Sum) return bounds_of_operation(Op::Mul, {term, {fewest, count}});
  if (combiner == Combiner::Product) return to_range({});
  const int64_t of_nothing = identity_of(combiner, type).integer();
  return fewest == 0 ? hull_of_ranges(term, {of_nothing, of_nothing}) : term;
}

Range bounds_of_constant(const Tensor& tensor) {
  Interval bounds{INT64_MAX, INT64_MIN};
  for (int64_t i = 0, size = tensor.size(); i < size; ++i)
    bounds = hull(bounds, {tensor.at(i).integer(), tensor.at(i).integer()});
  return tensor.size() > 0 ? to_range(bounds) : Range{0, 0};
}

}  // namespace

Interval bounds_of_type(ElementType type) {
  if (!is_bounded_type(type)) return {};
  return {lowest(type).integer(), highest(type).integer()};
}

Range IntegerBounds::of(ValueId value, int depth) {
  if (const auto entry = found_.find(value); entry != found_.end()) return entry->second;
  const ElementType type = graph_.type(value).element;
  Range bounds = to_range({});
  if (!is_bounded_type(type)) return bounds;
  if (const std::optional<Tensor>& constant = graph_.values[value].constant) {
    bounds = bounds_of_constant(*constant);
  } else if (const Node* node = known_.producer(value); node != nullptr && depth < kDeepestSearch) {
    bounds = of_result(*node, value, depth + 1);
  }
  return found_[value] = wrapped(bounds, type);
}

Range IntegerBounds::of_result(const Node& node, ValueId output, int depth) {
  const ElementType type = graph_.type(output).element;
  if (node.is<Map>()) return of_body(node, depth);
  if (const auto* reduce = node.as<Reduce>())
    return bounds_of_combination(reduce->combiner, of_body(node, depth),
                                 element_count(reduce->extents), type);
  if (const auto* scan = node.as<Scan>())
    return bounds_of_combination(scan->combiner, of(node.inputs[0], depth),
                                 max(graph_.shape(output)[kLineAxis], 1), type);
  if (node.is<Sort>() && output == node.outputs.front())
    return Range::below(graph_.shape(node.inputs[0])[kLineAxis]);
  if (!node.is_view() && !node.is<Sort>()) return to_range({});
  Range bounds = of(node.inputs[0], depth);
  for (ValueId part : node.inputs) bounds = hull_of_ranges(bounds, of(part, depth));
  return bounds;
}

Range IntegerBounds::of_body(const Node& node, int depth) {
  std::unordered_map<Expr, Range> parts;
  const auto bounds_of_part = [&](const Expr& part) -> Range {
    const ElementType type = part.element();
    if (type == ElementType::Index) return part.range();
    if (!is_bounded_type(type) || type == ElementType::Bool) return to_range(bounds_of_type(type));
    if (const std::optional<Scalar> number = part.constant())
      return {number->integer(), number->integer()};
    if (const auto* read = part.as<Element>()) {
      const ValueId input = node.inputs[read->input];
      const bool may_read_zero = !is_inside(part.operands(), graph_.shape(input)).is_integer(1);
      return may_read_zero ? hull_of_ranges(of(input, depth), {0, 0}) : of(input, depth);
    }
    std::vector<Range> operands;
    for (const Expr& operand : part.operands()) operands.push_back(parts.at(operand));
    return wrapped(bounds_of_operation(part.as<Operation>()->op, operands), type);
  };
  for (const Expr& part : post_order(*node.body())) parts.emplace(part, bounds_of_part(part));
  return parts.at(*node.body());
}

}  // namespace onnxc

#include "frontend/op_builder.h"

#include <algorithm>

#include "frontend/messages.h"
#include "frontend/size_formulas.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// Measures how much a formula costs to compute with, and how much it hides from later proofs.
int64_t complexity_of(const Extent& extent) {
  int64_t complexity = extent.is_open() && extent.constant_term() != 0 ? 1 : 0;
  for (const Monomial& term : extent.terms()) {
    complexity += term.coefficient != 1 ? 1 : 0;
    for (const auto& atom : term.factors) complexity += 2 * atom->weight;
  }
  return complexity;
}

bool is_symbol_or_broadcast(const Extent& extent) {
  const Atom* atom = as_atom(extent);
  return atom != nullptr &&
         (atom->kind == Atom::Kind::Symbol || atom->kind == Atom::Kind::Broadcast);
}

/// Strides and reshapes divide an axis, and may well leave just one element of it.
bool is_divided(const Extent& extent) {
  return std::ranges::any_of(extent.terms(), [](const Monomial& term) {
    return std::ranges::any_of(term.factors,
                               [](const auto& atom) { return atom->kind == Atom::Kind::Quotient; });
  });
}

/// A slice such as `x[:1]` has such an extent: 1, unless the axis was empty.
bool is_at_most_one(const Extent& extent) { return extent.bounds().max == 1; }

Extent stretches_to(const Extent& extent, const Extent& result) {
  return max(is_equal(extent, 1), is_equal(extent, result));
}

}  // namespace

std::string_view Message::add_text_before_gap(std::string_view format) {
  const size_t gap = format.find("{}");
  check(gap != std::string_view::npos, "a message has a gap for each argument");
  add(format.substr(0, gap));
  return format.substr(gap + 2);
}

void Message::add(const Shape& shape) {
  add("[");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) add(", ");
    add(shape[axis]);
  }
  add("]");
}

void OpBuilder::set_node(std::string name, std::string_view op_type) {
  node_ = fmt::format("node {} ({})", quote(name), op_type);
  node_name_ = std::move(name);
}

void OpBuilder::require(const Extent& condition, const Message& message) {
  // The importer adds the node to the message of a condition that always fails.
  if (condition == 0) GraphBuilder::require(condition, message.parts());
  if (condition.is_fixed() || is_required(condition)) return;
  std::vector<MessagePart> parts = message.parts();
  const std::vector<SizeSymbol> symbols = symbols_of(condition);
  // A run may be refused before it has computed the other sizes that the message mentions.
  const auto comes_later = [&](const SizeSymbol& symbol) {
    return facts_.axis_of(symbol) == nullptr && std::ranges::count(symbols, symbol) == 0;
  };
  for (MessagePart& part : parts)
    if (const auto* extent = std::get_if<Extent>(&part);
        extent != nullptr && std::ranges::any_of(symbols_of(*extent), comes_later))
      part = to_string(*extent);
  parts.insert(parts.begin(), node_ + ": ");
  for (const SizeSymbol& symbol : symbols)
    if (const OpenAxis* axis = facts_.axis_of(symbol))
      parts.insert(parts.end(), {fmt::format("; {} is ", describe_axis(*axis)), Extent(symbol)});
  GraphBuilder::require(condition, std::move(parts));
  facts_.learn(condition, node_);
}

bool OpBuilder::is_required(const Extent& condition) const {
  return condition.is_open() &&
         std::ranges::count(graph().requirements, condition, &Requirement::condition) > 0;
}

Extent OpBuilder::equate(const Extent& a, const Extent& b, const Message& message) {
  require(is_equal(a, b), message);
  const int64_t excess = complexity_of(a) - complexity_of(b);
  return excess < 0 || (excess == 0 && compare(a, b) <= 0) ? a : b;
}

ValueId OpBuilder::conform(ValueId value, const Shape& wanted, const Message& message) {
  const Shape given = shape(value);
  if (given == wanted) return value;
  require(given.size() == wanted.size() ? 1 : 0, message);
  for (size_t axis = 0; axis < given.size(); ++axis) equate(given[axis], wanted[axis], message);
  return map(wanted, [&](const Coordinates& at) { return read(value, at); });
}

Shape OpBuilder::valid(Shape wanted) {
  for (const Extent& extent : wanted)
    if (!always_at_most(0, extent))
      require(is_at_most(0, extent), {"the shape {} has a negative extent", wanted});
  return wanted;
}

/// Treating every open extent as a possible 1 would hide all equalities, and slow every operator.
/// So two extents are taken to be equal if the model labels them alike or derives one of them
/// in a way that shows it: as a sum, or from the same axes as the other.
bool OpBuilder::may_stretch(const Extent& extent, const Extent& other) const {
  const Extent a = facts_.with_news(extent);
  const Extent b = facts_.with_news(other);
  if (a == b || is_equal(a, 1) == 0) return false;
  if (is_at_most_one(a) || is_equal(a, b) == 0) return true;
  const auto comes_from_data = [&](const Extent& size) {
    return size.as_symbol() != nullptr && facts_.axis_of(*size.as_symbol()) == nullptr;
  };
  if (comes_from_data(a) || comes_from_data(b)) return true;
  if (b.is_open() && (is_divided(a) || is_divided(b))) return !facts_.are_related(a, b);
  if (a.as_symbol() != nullptr && b.as_symbol() != nullptr) return !facts_.are_related(a, b);
  return is_symbol_or_broadcast(a) && (b.is_fixed() || is_symbol_or_broadcast(b));
}

Extent OpBuilder::broadcast_extents(const Extent& a, const Extent& b, const Message& message) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (is_at_most_one(a) != is_at_most_one(b)) {
    const Extent& longer = is_at_most_one(a) ? b : a;
    require(stretches_to(is_at_most_one(a) ? a : b, longer), message);
    return longer;
  }
  if (is_required(is_equal(a, b)) || (!may_stretch(a, b) && !may_stretch(b, a)))
    return equate(a, b, message);
  Extent result = onnxc::broadcast(a, b);
  if (result == a || result == b) {
    require(stretches_to(result == a ? b : a, result), message);
  } else {
    require(max(is_equal(b, 1), stretches_to(a, b)), message);
  }
  return result;
}

Shape OpBuilder::broadcast(const Shape& a, const Shape& b) {
  if (a == b || (is_fixed(a) && is_fixed(b))) return broadcast_shapes(a, b);
  const Message message("the shapes {} and {} cannot be broadcast together", a, b);
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = result.size() - shorter.size(); const Extent& extent : shorter) {
    result[axis] = broadcast_extents(result[axis], extent, message);
    ++axis;
  }
  return result;
}

ValueId OpBuilder::aligned(ValueId operand, const Shape& result) {
  const Shape given = shape(operand);
  Shape wanted(result.end() - std::ssize(given), result.end());
  for (size_t axis = 0; axis < given.size(); ++axis)
    if (given[axis] != wanted[axis] && is_at_most_one(given[axis]) &&
        !is_required(is_equal(given[axis], wanted[axis])))
      wanted[axis] = 1;
  if (wanted == given) return operand;
  return map(wanted, [&](Coordinates at) {
    for (size_t axis = 0; axis < given.size(); ++axis)
      if (given[axis] != wanted[axis] && wanted[axis] != 1 &&
          !is_required(is_equal(given[axis], wanted[axis])))
        at[axis] = min(at[axis], given[axis] - 1);
    return read(operand, at);
  });
}

ValueId OpBuilder::broadcastable(ValueId value, const Shape& result, std::string_view role) {
  const Shape given = shape(value);
  const Message message("the {} {} must broadcast to {}", role, given, result);
  require(given.size() <= result.size() ? 1 : 0, message);
  for (size_t axis = result.size() - given.size(); const Extent& extent : given) {
    const Extent& wanted = result[axis++];
    require(may_stretch(extent, wanted) || extent == 1 ? stretches_to(extent, wanted)
                                                       : is_equal(extent, wanted),
            message);
  }
  return aligned(value, result);
}

ValueId OpBuilder::elementwise(const std::vector<ValueId>& operands,
                               const ElementwiseFormula& formula) {
  Shape result;
  for (ValueId operand : operands) result = broadcast(result, shape(operand));
  std::vector<ValueId> alike = operands;
  for (ValueId& operand : alike) operand = aligned(operand, result);
  return map(result, [&](const Coordinates& at) {
    std::vector<Expr> elements;
    elements.reserve(alike.size());
    for (ValueId operand : alike)
      elements.push_back(read(operand, broadcast_coordinates(at, shape(operand))));
    return formula(elements);
  });
}

Expr OpBuilder::read(ValueId value, Coordinates at) const {
  if (const std::optional<Expr> formula = known_.formula_in_sizes(value, at)) return *formula;
  return GraphBuilder::read(value, std::move(at));
}

const NarrowType* OpBuilder::narrow_type(ValueId value) const {
  const auto entry = narrow_types_.find(value);
  return entry == narrow_types_.end() ? nullptr : entry->second;
}

ValueId OpBuilder::as_narrow(ValueId value, const NarrowType* type) {
  if (type != nullptr) narrow_types_[value] = type;
  return value;
}

ValueId OpBuilder::typed_like(ValueId original, ValueId value) {
  return as_narrow(value, narrow_type(original));
}

Extent OpBuilder::size_of(const Expr& formula, const SizeFromData& size) {
  Expr traced = known_.traced(cast(formula, ElementType::Int64));
  if (const std::optional<Extent> extent = extent_of_formula(traced)) return *extent;
  if (const auto entry = computed_sizes_.find(traced); entry != computed_sizes_.end())
    return entry->second;
  const ValueId scalar = map({}, [&](const Coordinates&) { return traced; });
  return computed_sizes_[traced] =
             read_size(scalar, {.name = plain_name(node_name_) + "." + size.role,
                                .bounds = size.bounds,
                                .typical = size.typical});
}

}  // namespace onnxc

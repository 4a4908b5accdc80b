#include "frontend/index_checks.h"

#include <algorithm>

#include "frontend/messages.h"
#include "frontend/size_formulas.h"
#include "ir/coordinates.h"

namespace onnxc {
namespace {

/// A long list of indices is divided among several findings, so that threads share the work. The
/// runtime reads every finding after every run, so there must be few of them.
constexpr int64_t kIndicesPerFinding = 1024;
constexpr int64_t kMostFindings = 256;

constexpr int kLongestTrace = 64;

/// Returns a phrase such as "takes indices from -100 to 99".
std::string describe_rule(const IndexRule& rule) {
  if (always_at_most(rule.allowed.greatest + 1, rule.allowed.least))
    return fmt::format("takes no {}, since the axis is empty", rule.role);
  return fmt::format("takes {} from {} to {}{}", rule.role, rule.allowed.least,
                     rule.allowed.greatest,
                     rule.also_allowed ? fmt::format(", or {}", *rule.also_allowed) : "");
}

Shape extremes_of(const Tensor& indices, const IndexRule& rule) {
  Interval found{INT64_MAX, INT64_MIN};
  for (int64_t i = rule.column, size = indices.size(); i < size; i += rule.columns)
    if (const int64_t index = indices.at(i).integer(); index != rule.also_allowed)
      found = hull(found, {index, index});
  return found.min <= found.max ? Shape{found.min, found.max} : Shape();
}

Extent is_allowed(const Extent& index, const Range& allowed) {
  // The clamp keeps an absurd index from overflowing the comparison.
  const Extent clamped =
      index.is_fixed() ? std::clamp(index.fixed(), -2 * kMaxElements, 2 * kMaxElements) : index;
  return min(is_at_most(allowed.least, clamped), is_at_most(clamped, allowed.greatest));
}

/// Returns whether the node's output holds exactly the set of numbers that its one input holds, as
/// a transpose, a broadcast or a widening cast does.
bool keeps_every_number(const Graph& graph, const Node& node) {
  if (!node.is<Map>() || node.inputs.size() != 1) return false;
  const Expr& read = node.body()->is(Op::Cast) ? node.body()->operand(0) : *node.body();
  const ElementType result = node.body()->element();
  if (read.as<Element>() == nullptr || is_float(read.element()) || is_float(result) ||
      !bounds_of_type(result).contains(bounds_of_type(read.element())))
    return false;
  const Shape& source = graph.shape(node.inputs[0]);
  const Coordinates& at = read.operands();
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const bool is_own_axis =
        at[axis].as<Symbol>() != nullptr && std::ranges::count(at, at[axis]) == 1;
    if (at[axis].range() != Range::below(source[axis]) || (source[axis] != 1 && !is_own_axis))
      return false;
  }
  return true;
}

ValueId find_offenders(GraphBuilder& b, ValueId indices, const IndexRule& rule,
                       const Expr& counts) {
  const Extent size = b.type(indices).size();
  const Extent rows = size / rule.columns;
  const int64_t findings = std::min(
      round_up(ceil_div(rows.typical(), kIndicesPerFinding), kFindingsMultiple), kMostFindings);
  const Extent share = ceil_div(rows, findings);
  const ValueId list = b.reshape(indices, {size});
  return b.reduce(
      Combiner::Max, {findings}, {share}, [&](const Coordinates& at, const Coordinates& over) {
        const Expr row = at[0] * share + over[0];
        const Expr index =
            cast(b.read(list, {row * rule.columns + rule.column}), ElementType::Int64);
        Expr offends = (index < rule.allowed.least) | (index > rule.allowed.greatest);
        if (rule.also_allowed) offends = offends & !equal(index, *rule.also_allowed);
        // A bad index that happens to equal kNoFinding is reported as the next integer.
        return select(counts & (row < rows) & offends, max(index, kNoFinding + 1), kNoFinding);
      });
}

}  // namespace

void IndexChecks::add(OpBuilder& b, const CheckedNode& node, ValueId indices, IndexRule rule) {
  const Extent is_idle = is_equal(graph_.type(indices).size(), 0);
  if (is_idle == 1) return;
  known_.fold_new_nodes();
  indices = trace_to_source(indices, rule);
  if (const std::optional<Shape> known = known_indices(indices, rule)) {
    for (const Extent& index : *known)
      b.require(max(is_idle, is_allowed(index, rule.allowed)),
                {"the value {} is out of range: it {}", index, describe_rule(rule)});
    return;
  }
  if (const Extent& last = rule.allowed.greatest; last.is_open())
    b.require(is_less(last, kLargestRunTimeIndex),
              {"it picks elements by their number along an axis of more than 2^30"});
  if (const Range bounds = bounds_.of(indices);
      always_at_most(rule.allowed.least, bounds.least) &&
      always_at_most(bounds.greatest, rule.allowed.greatest))
    return;

  GraphBuilder plain(graph_);
  plain.set_origin({"check_indices", {node.name}});
  // An index that is broadcast to an empty tensor is never used.
  const Expr is_used =
      is_equal(graph_.type(indices).size(), 0) == is_idle ? boolean(true) : equal(is_idle, 0);
  const ValueId findings = find_offenders(plain, indices, rule, is_used);
  graph_.checks.push_back(
      {fmt::format("node {} ({}) {}", quote(node.name), node.op_type, describe_rule(rule)),
       findings});
}

std::optional<Shape> IndexChecks::known_indices(ValueId indices, const IndexRule& rule) const {
  const Value& source = graph_.values[indices];
  if (is_float(source.type.element)) return std::nullopt;
  if (source.constant) return extremes_of(*source.constant, rule);
  if (!is_fixed(source.type.shape) || rule.also_allowed) return std::nullopt;
  Shape known;
  for (int64_t i = rule.column; i < source.type.size().fixed(); i += rule.columns) {
    const auto formula = known_.formula_in_sizes(indices, unflatten(i, source.type.shape));
    const std::optional<Extent> index = formula ? extent_of_formula(*formula) : std::nullopt;
    if (!index) return std::nullopt;
    known.push_back(*index);
  }
  return known;
}

/// Exporters build indices by broadcasting and stacking a few numbers, and this finds those
/// numbers. Checking them costs less, leaves the broadcast free to fuse, and gives identical checks
/// in every layer that uses them.
ValueId IndexChecks::trace_to_source(ValueId indices, IndexRule& rule) const {
  for (int step = 0; step < kLongestTrace; ++step) {
    const Node* node = known_.producer(indices);
    if (node == nullptr) break;
    const Shape& shape = graph_.shape(indices);
    const auto* concat = node->as<Concat>();
    if (concat != nullptr && concat->axis + 1 == std::ssize(shape) &&
        shape.back() == rule.columns && std::ranges::all_of(node->inputs, [&](ValueId part) {
          return graph_.shape(part).back().is_fixed();
        })) {
      auto part = node->inputs.begin();
      const auto width = [&] { return graph_.shape(*part).back().fixed(); };
      for (; rule.column >= width(); ++part) rule.column -= width();
      indices = *part;
      rule.columns = width();
    } else if (node->is<Reshape>() || (rule.columns == 1 && keeps_every_number(graph_, *node))) {
      indices = node->inputs[0];
    } else {
      break;
    }
  }
  return indices;
}

}  // namespace onnxc

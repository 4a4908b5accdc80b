#include "frontend/index_checks.h"

#include <algorithm>

#include "frontend/messages.h"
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
  if (rule.allowed.min > rule.allowed.max)
    return fmt::format("takes no {}, since the axis is empty", rule.role);
  return fmt::format("takes {} from {} to {}{}", rule.role, rule.allowed.min, rule.allowed.max,
                     rule.also_allowed ? fmt::format(", or {}", *rule.also_allowed) : "");
}

std::optional<int64_t> first_offender(const Tensor& indices, const IndexRule& rule) {
  for (int64_t i = rule.column, size = indices.size(); i < size; i += rule.columns) {
    const int64_t index = indices.at(i).integer();
    if (!rule.allowed.contains({index, index}) && index != rule.also_allowed) return index;
  }
  return std::nullopt;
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
  const FixedShape source = fixed(graph.shape(node.inputs[0]));
  const Coordinates& at = read.operands();
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const bool is_own_axis =
        at[axis].as<Symbol>() != nullptr && std::ranges::count(at, at[axis]) == 1;
    if (at[axis].bounds() != Interval{0, source[axis] - 1} || (source[axis] > 1 && !is_own_axis))
      return false;
  }
  return true;
}

/// Combines all guards into one scalar condition, because a kernel can take only a few arguments.
Expr is_reached(FixedBuilder& b, std::span<const Guard> guards) {
  Expr all = boolean(true);
  for (const Guard& guard : guards) {
    const Expr condition = b.read(guard.condition, {});
    all = b.read(
        b.map({}, [&](const Coordinates&) { return all & (guard.value ? condition : !condition); }),
        {});
  }
  return all;
}

ValueId find_offenders(FixedBuilder& b, ValueId indices, const IndexRule& rule,
                       const Expr& counts) {
  const int64_t size = b.type(indices).size();
  const int64_t rows = size / rule.columns;
  const int64_t findings =
      std::min(round_up(ceil_div(rows, kIndicesPerFinding), kFindingsMultiple), kMostFindings);
  const int64_t share = ceil_div(rows, findings);
  const ValueId list = b.reshape(indices, {size});
  return b.reduce(
      Combiner::Max, {findings}, {share}, [&](const Coordinates& at, const Coordinates& over) {
        const Expr row = at[0] * share + over[0];
        const Expr index =
            cast(b.read(list, {row * rule.columns + rule.column}), ElementType::Int64);
        Expr offends = (index < rule.allowed.min) | (index > rule.allowed.max);
        if (rule.also_allowed) offends = offends & !equal(index, *rule.also_allowed);
        // A bad index that happens to equal kNoFinding is reported as the next integer.
        return select(counts & (row < rows) & offends, max(index, kNoFinding + 1), kNoFinding);
      });
}

}  // namespace

void IndexChecks::add(const CheckedNode& node, ValueId indices, IndexRule rule) {
  if (graph_.type(indices).size() == 0) return;
  indices = trace_to_source(indices, rule);
  const Value& source = graph_.values[indices];
  if (source.constant && !is_float(source.type.element)) {
    const std::optional<int64_t> offender = first_offender(*source.constant, rule);
    if (!offender) return;
    require(!node.guards.empty(), "the value {} is out of range: it {}", *offender,
            describe_rule(rule));
  } else if (rule.allowed.contains(bounds_.of(indices))) {
    return;
  }
  FixedBuilder b(graph_);
  b.set_origin({"check_indices", {node.name}});
  const ValueId findings = find_offenders(b, indices, rule, is_reached(b, node.guards));
  graph_.checks.push_back(
      {fmt::format("node {} ({}) {}", quote(node.name), node.op_type, describe_rule(rule)),
       findings});
}

/// Exporters build indices by broadcasting and stacking a few numbers, and this finds those
/// numbers. Checking them costs less, leaves the broadcast free to fuse, and gives identical checks
/// in every layer that uses them.
ValueId IndexChecks::trace_to_source(ValueId indices, IndexRule& rule) const {
  for (int step = 0; step < kLongestTrace; ++step) {
    const Node* node = known_.producer(indices);
    if (node == nullptr) break;
    const FixedShape shape = fixed(graph_.shape(indices));
    const auto* concat = node->as<Concat>();
    if (concat != nullptr && concat->axis + 1 == std::ssize(shape) &&
        shape.back() == rule.columns) {
      auto part = node->inputs.begin();
      while (rule.column >= graph_.shape(*part).back().fixed())
        rule.column -= graph_.shape(*part++).back().fixed();
      indices = *part;
      rule.columns = graph_.shape(indices).back().fixed();
    } else if (node->is<Reshape>() || (rule.columns == 1 && keeps_every_number(graph_, *node))) {
      indices = node->inputs[0];
    } else {
      break;
    }
  }
  return indices;
}

}  // namespace onnxc

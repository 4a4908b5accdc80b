#include "backends/common/reduction.h"

#include <algorithm>

#include "backends/common/anchor.h"
#include "ir/coordinates.h"
#include "ir/match.h"

namespace onnxc {
namespace {

/// Loads an operand of `node`, and converts it to the type of the node's result.
Expr load_widened(TaskAccess& access, const Graph& body, const Node& node, int operand,
                  const Coordinates& at) {
  return cast(access.load(node.inputs[operand], at), body.type(node.output()).element);
}

AnchorReduction reduce_pool(const Graph& body, const Node& node, const Pool& pool) {
  return {pool.combiner, to_shape(taps_of(pool.window)),
          [&](TaskAccess& access, const Coordinates& at, const Coordinates& taps) {
            const ElementType type = body.type(node.output()).element;
            const Coordinates source = window_source(pool.window, at, at[kChannelAxis], taps);
            return select(is_inside(source, body.shape(node.inputs[0])),
                          load_widened(access, body, node, 0, source),
                          literal(type, identity_of(pool.combiner, type)));
          }};
}

AnchorReduction reduce_conv(const Graph& body, const Node& node, const Conv& conv) {
  const Shape& weights = body.shape(node.inputs[1]);
  return {Combiner::Sum, Shape(weights.begin() + 1, weights.end()),
          [&](TaskAccess& access, const Coordinates& at, const Coordinates& over) {
            const Expr group = at[kChannelAxis] / (weights[0] / conv.groups);
            const Expr pixel =
                load_widened(access, body, node, 0,
                             window_source(conv.window, at, group * weights[1] + over[0],
                                           std::span(over).subspan(1)));
            return pixel * load_widened(access, body, node, 1, joined({at[kChannelAxis]}, over));
          }};
}

AnchorReduction reduce_matmul(const Graph& body, const Node& node) {
  return {Combiner::Sum,
          {body.shape(node.inputs[0]).back()},
          [&](TaskAccess& access, const Coordinates& at, const Coordinates& over) {
            const Coordinates batch(at.begin(), at.end() - 2);
            const Expr lhs = load_widened(
                access, body, node, 0,
                matrix_coordinates(body.shape(node.inputs[0]), batch, at[batch.size()], over[0]));
            return lhs * load_widened(access, body, node, 1,
                                      matrix_coordinates(body.shape(node.inputs[1]), batch, over[0],
                                                         at.back()));
          }};
}

void gather_conjuncts(const Expr& condition, std::vector<Expr>& conjuncts) {
  if (!condition.is(Op::And)) return conjuncts.push_back(condition);
  for (const Expr& operand : condition.operands()) gather_conjuncts(operand, conjuncts);
}

/// Returns the count of each reduced axis, or nothing if the Reduce is not ragged.
std::optional<Coordinates> ragged_counts(const Reduce& reduce, int rank, const Expr& identity) {
  if (!reduce.body.is(Op::Select) || reduce.body.operand(2) != identity) return std::nullopt;
  const auto is_reduced_axis = [&](const Expr& part) {
    return part.as<Symbol>() != nullptr && part.as<Symbol>()->id >= rank;
  };
  std::vector<Expr> conjuncts;
  gather_conjuncts(reduce.body.operand(0), conjuncts);
  const Coordinates whole(reduce.extents.begin(), reduce.extents.end());
  Coordinates counts = whole;
  for (const Expr& test : conjuncts)
    if (test.is(Op::Less) && is_reduced_axis(test.operand(0)) && reads_tensor(test.operand(1)) &&
        std::ranges::none_of(post_order(test.operand(1)), is_reduced_axis))
      counts[test.operand(0).as<Symbol>()->id - rank] = test.operand(1);
  return counts != whole ? std::optional(counts) : std::nullopt;
}

void find_ends(const Task& task, AnchorReduction& reduction) {
  const Node& node = *task.anchor();
  const Reduce& reduce = *node.as<Reduce>();
  const std::optional<Coordinates> counts =
      ragged_counts(reduce, task.body.type(node.output()).rank(), reduction.identity);
  if (!counts) return;
  reduction.ends = [&node, &reduce, counts](TaskAccess& access, const Coordinates& at) {
    Coordinates ends = access.evaluate(node, *counts, at);
    // Lanes whose counts may differ go on to the end of the axis.
    for (size_t axis = 0; axis < ends.size(); ++axis)
      ends[axis] =
          min(uniform_value(ends[axis]).value_or(reduce.extents[axis]), reduce.extents[axis]);
    return ends;
  };
}

}  // namespace

AnchorReduction as_reduction(const Task& task) {
  const Node& node = *task.anchor();
  AnchorReduction reduction = match(
      node.primitive,
      [&](const Reduce& reduce) {
        return AnchorReduction{
            reduce.combiner, reduce.extents,
            [&](TaskAccess& access, const Coordinates& at, const Coordinates& over) {
              return access.evaluate(node, joined(at, over));
            }};
      },
      [&](const Pool& pool) { return reduce_pool(task.body, node, pool); },
      [&](const Conv& conv) { return reduce_conv(task.body, node, conv); },
      [&](const MatMul&) { return reduce_matmul(task.body, node); },
      [](const auto&) -> AnchorReduction { throw InternalError("Maps and views are no anchors"); });
  const ElementType type = task.body.type(node.output()).element;
  reduction.identity = literal(type, identity_of(reduction.combiner, type));
  if (node.is<Reduce>()) find_ends(task, reduction);
  return reduction;
}

void accumulate(KernelBuilder& b, Combiner combiner, VariableId accumulator, const Expr& element) {
  b.assign(accumulator, operate(op_of(combiner), {b.read(accumulator), element}),
           combiner == Combiner::Sum ? Update::AddElement : Update::Replace);
}

Expr reduce_each_lane(TaskAccess& access, const AnchorReduction& reduction, const Coordinates& at) {
  KernelBuilder& b = access.builder();
  int lanes = 1;
  for (const Expr& coordinate : at) lanes = std::max(lanes, coordinate.lanes());
  const VariableId accumulator = b.variable("accumulator", splat(reduction.identity, lanes));
  const Coordinates ends = reduction.ends
                               ? reduction.ends(access, at)
                               : Coordinates(reduction.extents.begin(), reduction.extents.end());
  const std::function<void(const Coordinates&)> go_on = [&](const Coordinates& over) {
    if (over.size() == ends.size())
      return accumulate(b, reduction.combiner, accumulator, reduction.element(access, at, over));
    b.loop("k", ends[over.size()], [&](const Expr& k) { go_on(joined(over, {k})); });
  };
  go_on({});
  return b.read(accumulator);
}

}  // namespace onnxc

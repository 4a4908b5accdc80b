#include "backends/common/reduction.h"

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
  b.loops("k", reduction.extents, [&](const Coordinates& over) {
    accumulate(b, reduction.combiner, accumulator, reduction.element(access, at, over));
  });
  return b.read(accumulator);
}

}  // namespace onnxc

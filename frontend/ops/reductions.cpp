#include <cmath>

#include "frontend/ops/formulas.h"

namespace onnxc {
namespace {

struct Operand {
  ValueId x;
  Reduction over;
};

/// The axes were an attribute before opset `axes_moved_in`. None means all, unless a flag says not.
Operand read_operand(OpContext& op, Types types, int axes_moved_in = 18) {
  const ValueId x = op.input(0, types);
  const int rank = op.b.type(x).rank();
  const Integers axes = op.attribute_or_input("axes", 1, axes_moved_in).value_or(Integers());
  const bool empty_means_none = op.opset() >= axes_moved_in && op.flag("noop_with_empty_axes");
  return {x,
          {axes.empty() && !empty_means_none ? axes_between(0, rank) : resolve_axes(axes, rank),
           op.flag("keepdims", true)}};
}

template <Combiner Join, Types Accepted>
Results reduce_with(OpContext& op) {
  const auto [x, over] = read_operand(op, Accepted, Join == Combiner::Sum ? 13 : 18);
  return reduced(op.b, Join, x, over);
}

ValueId sum_of(OpContext& op, Types types, const UnaryFormula& term) {
  const auto [x, over] = read_operand(op, types);
  return reduced(op.b, Combiner::Sum, x, over, term);
}

Results reduce_mean(OpContext& op) {
  const auto [x, over] = read_operand(op, Types::Number);
  return mean_of(op.b, x, over);
}

Results reduce_sum_square(OpContext& op) { return sum_of(op, Types::Number, square); }

Results reduce_l1(OpContext& op) {
  return sum_of(op, Types::Number, [](const Expr& x) { return abs(x); });
}

Results reduce_l2(OpContext& op) {
  return unary(op.b, sum_of(op, Types::Float, square), [](const Expr& sum) { return sqrt(sum); });
}

Results reduce_log_sum(OpContext& op) {
  return unary(op.b, sum_of(op, Types::Float, {}), [](const Expr& sum) { return log(sum); });
}

/// Subtracts the largest term first, where it is finite, so that no exponential overflows.
Results reduce_log_sum_exp(OpContext& op) {
  GraphBuilder& b = op.b;
  const Operand operand = read_operand(op, Types::Float);
  const ValueId shifts =
      unary(b, reduced(b, Combiner::Max, operand.x, {operand.over.axes}),
            [](const Expr& largest) { return select(abs(largest) < INFINITY, largest, 0); });
  const ValueId sums = reduced(b, Combiner::Sum, binary(b, operand.x, shifts, Op::Sub),
                               operand.over, [](const Expr& x) { return exp(x); });
  return binary(b, sums, b.reshape(shifts, b.shape(sums)),
                [](const Expr& sum, const Expr& shift) { return log(sum) + shift; });
}

/// Finds the extreme, then the first or last place that holds it. NaN is the most extreme.
template <Combiner Extreme>
Results arg_extreme(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Number);
  const Shape shape = b.shape(x);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(shape));
  require(shape[axis] > 0, "axis {} is empty, so it has no extreme", axis);
  const bool last = op.flag("select_last_index");
  const ValueId extremes = reduced(b, Extreme, x, {{axis}});
  const auto place_if_extreme = [&](const Coordinates& at) {
    const Expr element = b.read(x, at);
    const Expr extreme = b.read(extremes, broadcast_coordinates(at, b.shape(extremes)));
    return select(equal(element, extreme) | is_nan(element),
                  number_of(at[axis], ElementType::Int64), last ? 0 : shape[axis]);
  };
  return reduce_terms(b, last ? Combiner::Max : Combiner::Min, shape,
                      {{axis}, op.flag("keepdims", true)}, place_if_extreme);
}

}  // namespace

OperatorFamily reduction_operators() {
  return {"Reductions",
          {
              {"ArgMax", 1, arg_extreme<Combiner::Max>},
              {"ArgMin", 1, arg_extreme<Combiner::Min>},
              {"ReduceL1", 1, reduce_l1},
              {"ReduceL2", 1, reduce_l2, "Floating point only"},
              {"ReduceLogSum", 1, reduce_log_sum, "Floating point only"},
              {"ReduceLogSumExp", 1, reduce_log_sum_exp, "Floating point only"},
              {"ReduceMax", 1, reduce_with<Combiner::Max, Types::Any>},
              {"ReduceMean", 1, reduce_mean},
              {"ReduceMin", 1, reduce_with<Combiner::Min, Types::Any>},
              {"ReduceProd", 1, reduce_with<Combiner::Product, Types::Number>},
              {"ReduceSum", 1, reduce_with<Combiner::Sum, Types::Number>},
              {"ReduceSumSquare", 1, reduce_sum_square},
          }};
}

}  // namespace onnxc

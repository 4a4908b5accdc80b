#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

struct Operand {
  ValueId x;
  Reduction over;
};

/// Reads the tensor and the axes, which were an attribute before opset `axes_moved_in`. An empty
/// list means all axes, unless `noop_with_empty_axes` is set.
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
  return unary(op.b, sum_of(op, Types::Number, square), [](const Expr& sum) {
    return through_floats(sum, [](const Expr& floating) { return sqrt(floating); });
  });
}

Results reduce_log_sum(OpContext& op) {
  return unary(op.b, sum_of(op, Types::Number, {}), [](const Expr& sum) {
    return through_floats(sum, [](const Expr& floating) { return log(floating); });
  });
}

/// The maximum is subtracted first, where it is finite, so that no exponential overflows.
Results reduce_log_sum_exp(OpContext& op) {
  OpBuilder& b = op.b;
  Operand operand = read_operand(op, Types::Number);
  const ElementType type = b.type(operand.x).element;
  if (!is_float(type)) operand.x = converted(b, operand.x, ElementType::Float64);
  const ValueId shifts =
      unary(b, reduced(b, Combiner::Max, operand.x, {operand.over.axes}),
            [](const Expr& largest) { return select(abs(largest) < INFINITY, largest, 0); });
  const ValueId sums = reduced(b, Combiner::Sum, binary(b, operand.x, shifts, Op::Sub),
                               operand.over, [](const Expr& x) { return exp(x); });
  return binary(b, sums, b.reshape(shifts, b.shape(sums)),
                [&](const Expr& sum, const Expr& shift) { return cast(log(sum) + shift, type); });
}

template <Combiner Extreme>
Results arg_extreme(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Number);
  Shape shape = b.shape(x);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(shape));
  b.require(is_less(0, shape[axis]), {"axis {} is empty, so it has no extreme", axis});
  const ValueId indices = index_of_extreme(b, Extreme, x, axis, op.flag("select_last_index"));
  op.note_bounds(indices, Range::below(shape[axis]));
  if (op.flag("keepdims", true)) return indices;
  shape.erase(shape.begin() + axis);
  return b.reshape(indices, shape);
}

}  // namespace

OperatorFamily reduction_operators() {
  return {"Reductions",
          {
              {"ArgMax", 1, arg_extreme<Combiner::Max>},
              {"ArgMin", 1, arg_extreme<Combiner::Min>},
              {"ReduceL1", 1, reduce_l1},
              {"ReduceL2", 1, reduce_l2},
              {"ReduceLogSum", 1, reduce_log_sum},
              {"ReduceLogSumExp", 1, reduce_log_sum_exp},
              {"ReduceMax", 1, reduce_with<Combiner::Max, Types::Any>},
              {"ReduceMean", 1, reduce_mean},
              {"ReduceMin", 1, reduce_with<Combiner::Min, Types::Any>},
              {"ReduceProd", 1, reduce_with<Combiner::Product, Types::Number>},
              {"ReduceSum", 1, reduce_with<Combiner::Sum, Types::Number>},
              {"ReduceSumSquare", 1, reduce_sum_square},
          }};
}

}  // namespace onnxc

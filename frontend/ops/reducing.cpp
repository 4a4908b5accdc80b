#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// Subtracts the maximum from the logits, so that their exponentials cannot overflow.
ValueId shifted_logits(OpBuilder& b, ValueId x, const Axes& axes) {
  return binary(b, x, reduced(b, Combiner::Max, x, {axes}), Op::Sub);
}

}  // namespace

ValueId reduce_formula(OpBuilder& b, Combiner combiner, const Shape& shape, const Reduction& over,
                       const GraphBuilder::Formula& term) {
  Shape kept;
  Shape extents;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_reduced = contains(over.axes, axis);
    if (is_reduced) extents.push_back(shape[axis]);
    if (!is_reduced || over.keep_axes) kept.push_back(is_reduced ? 1 : shape[axis]);
  }
  if (extents.empty()) return b.map(shape, term);
  if (element_count(extents) == 0) {
    const ElementType type = term(axis_symbols(shape)).element();
    return filled(b, kept, literal(type, identity_of(combiner, type)));
  }
  return b.reduce(combiner, kept, extents, [&](const Coordinates& at, const Coordinates& within) {
    Coordinates source;
    auto outer = at.begin();
    auto inner = within.begin();
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const bool is_reduced = contains(over.axes, axis);
      source.push_back(is_reduced ? *inner++ : *outer);
      if (!is_reduced || over.keep_axes) ++outer;
    }
    return term(source);
  });
}

ValueId reduced(OpBuilder& b, Combiner combiner, ValueId x, const Reduction& over,
                const UnaryFormula& term) {
  return reduce_formula(b, combiner, b.shape(x), over, [&](const Coordinates& at) {
    return term ? term(b.read(x, at)) : b.read(x, at);
  });
}

ValueId mean_of(OpBuilder& b, ValueId x, const Reduction& over, const UnaryFormula& term) {
  Extent count = 1;
  for (int axis : over.axes) count *= b.shape(x)[axis];
  return unary(b, reduced(b, Combiner::Sum, x, over, term),
               [&](const Expr& sum) { return divided_by_count(sum, count); });
}

ValueId softmax_of(OpBuilder& b, ValueId x, const Axes& axes) {
  const ValueId powers =
      unary(b, shifted_logits(b, x, axes), [](const Expr& logit) { return exp(logit); });
  return binary(b, powers, reduced(b, Combiner::Sum, powers, {axes}), Op::Div);
}

ValueId log_softmax_of(OpBuilder& b, ValueId x, const Axes& axes) {
  const ValueId logits = shifted_logits(b, x, axes);
  const ValueId sums =
      reduced(b, Combiner::Sum, logits, {axes}, [](const Expr& logit) { return exp(logit); });
  return binary(b, logits, unary(b, sums, [](const Expr& sum) { return log(sum); }), Op::Sub);
}

ValueId index_of_extreme(OpBuilder& b, Combiner extreme, ValueId x, int axis, bool last) {
  const Shape shape = b.shape(x);
  const ValueId extremes = reduced(b, extreme, x, {{axis}});
  const auto index_if_extreme = [&](const Coordinates& at) {
    const Expr element = b.read(x, at);
    const Expr wanted = b.read(extremes, broadcast_coordinates(at, b.shape(extremes)));
    return select(equal(element, wanted) | is_nan(element), number_of(at[axis], ElementType::Int64),
                  last ? 0 : shape[axis]);
  };
  return reduce_formula(b, last ? Combiner::Max : Combiner::Min, shape, {{axis}}, index_if_extreme);
}

}  // namespace onnxc

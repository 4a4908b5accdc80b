// The operators in this file depend on the order of elements along one axis.

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"

namespace onnxc {
namespace {

Results top_k(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Number);
  const Shape shape = b.shape(x);
  const int axis = resolve_axis(op.integer("axis", -1), std::ssize(shape));
  const Extent k = op.opset() < 10 ? op.attribute<int64_t>("k") : b.size_of(op.entry(1), {"k"});
  b.require(min(is_at_most(0, k), is_at_most(k, shape[axis])),
            {"k is {}, but must be from 0 to the axis's extent, {}", k, shape[axis]});
  require_indexable(b, shape[axis]);
  op.ignore_attribute("sorted");  // A sorted result is valid for either setting.
  const auto [indices, values] = b.sort(x, axis, {.descending = op.flag("largest", true)}, k);
  return std::vector{values, indices};
}

template <Combiner kCombiner>
Results cumulate(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Number);
  const TensorType type = b.type(x);
  const int axis = resolve_axis(op.known_scalar(1, Types::Integer).integer(), type.rank());
  const bool is_exclusive = op.flag("exclusive");
  const bool is_reversed = op.flag("reverse");
  const auto mirrored = [&](Coordinates at) {
    if (is_reversed) at[axis] = type.shape[axis] - 1 - at[axis];
    return at;
  };
  const ValueId terms =
      is_reversed
          ? b.map(type.shape, [&](const Coordinates& at) { return b.read(x, mirrored(at)); })
          : x;
  const ValueId totals = b.scan(terms, axis, kCombiner);
  if (!is_exclusive && !is_reversed) return totals;
  return b.map(type.shape, [&](const Coordinates& at) {
    Coordinates last = mirrored(at);
    if (is_exclusive) last[axis] = last[axis] - 1;
    return select(last[axis] >= 0, b.read(totals, last),
                  literal(type.element, identity_of(kCombiner, type.element)));
  });
}

/// Adds up exp(x - top) for the running maximum `top`, so that nothing overflows. Where the maximum
/// rises, the sum so far is rescaled, which makes this a recurrence rather than a Scan.
Results log_cumulative_sum_exp(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId input = op.input(0, Types::Float);
  const auto [element, shape] = b.type(input);
  const ElementType type = computed_type(element);
  const int axis = resolve_axis(op.integer("axis", 0), std::ssize(shape));
  const Shape lines = {element_count(std::span(shape).first(axis)), shape[axis],
                       element_count(std::span(shape).subspan(axis + 1))};
  const ValueId x = b.reshape(converted(b, input, type), lines);
  const ValueId tops = b.scan(x, kLineAxis, Combiner::Max);

  const auto step = [&](const StepSymbols& s) {
    const auto read = [&](ValueId tensor, const Expr& position) {
      return b.read(tensor, {s.group, position, s.sequence});
    };
    const Expr top = read(tops, s.step);
    // The difference of two equal infinities would be NaN.
    const auto weight = [&](const Expr& y) { return select(equal(y, top), 1, exp(y - top)); };
    const Expr sum = s.products[0] * weight(read(tops, max(s.step - 1, 0)));
    return std::vector{Recurrence::Phase{0, 1, {sum + weight(read(x, s.step))}}};
  };
  const ValueId sums =
      b.recurrence(filled(b, {lines[0], lines[2], 1, 1}, literal(type, 0)),
                   filled(b, {lines[0], 1, 1, 1}, literal(type, 1)), lines[1], step);
  const ValueId totals = b.map(lines, [&](const Coordinates& at) {
    return b.read(tops, at) + log(b.read(sums, {at[0], at[2], at[1] + 1, 0, 0}));
  });
  return b.reshape(converted(b, totals, element), shape);
}

}  // namespace

OperatorFamily ordered_operators() {
  return {"Sorting and running totals",
          {
              {"CumProd", 26, cumulate<Combiner::Product>},
              {"CumSum", 11, cumulate<Combiner::Sum>},
              {"LogCumSumExp", 29, log_cumulative_sum_exp},
              {"TopK", 1, top_k},
          }};
}

}  // namespace onnxc

#include "frontend/ops/heads.h"

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/products.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {

ValueId unpacked_heads(OpBuilder& b, ValueId packed, int64_t count, std::string_view count_name) {
  const Shape shape = b.shape(packed);
  require(shape.size() == 3, "packed heads must have 3 axes, not the shape {}", to_string(shape));
  b.require(count > 0 ? is_equal(shape[2] / count * count, shape[2]) : 0,
            {"{} must divide the {} features, but is {}", count_name, shape[2], count});
  return transposed(b, b.reshape(packed, {shape[0], shape[1], count, shape[2] / count}),
                    {0, 2, 1, 3});
}

ValueId read_heads(OpContext& op, ValueId x, std::string_view count_name) {
  const Shape shape = op.b.shape(x);
  require(shape.size() == 3 || shape.size() == 4, "heads must have 3 or 4 axes, not the shape {}",
          to_string(shape));
  if (shape.size() == 3)
    return unpacked_heads(op.b, x, op.attribute<int64_t>(count_name), count_name);
  op.ignore_attribute(count_name);
  return x;
}

ValueId packed_heads(OpBuilder& b, ValueId heads) {
  const Shape shape = b.shape(heads);
  return b.reshape(transposed(b, heads, {0, 2, 1, 3}),
                   {shape[0], shape[kStepAxis], shape[kHeadAxis] * shape[kFeatureAxis]});
}

ValueId packed_like(OpBuilder& b, ValueId heads, ValueId like) {
  return b.type(like).rank() == 4 ? heads : packed_heads(b, heads);
}

ValueId grouped_product(OpBuilder& b, ValueId lhs, ValueId rhs) {
  const Shape left = b.shape(lhs);
  const Shape right = b.shape(rhs);
  const Extent& groups = right[kHeadAxis];
  const Message mismatch(
      "a batch of {} with {} query heads cannot share a batch of {} with {} heads", left[0],
      left[kHeadAxis], right[0], groups);
  b.require(is_less(0, groups), mismatch);
  b.equate(left[kHeadAxis] / groups * groups, left[kHeadAxis], mismatch);
  rhs = b.conform(rhs, {left[0], groups, right[kStepAxis], right[kFeatureAxis]}, mismatch);
  const ValueId rows = b.reshape(
      lhs, {left[0], groups, left[kHeadAxis] / groups * left[kStepAxis], left[kFeatureAxis]});
  return b.reshape(matrix_product(b, rows, rhs),
                   {left[0], left[kHeadAxis], left[kStepAxis], right[kFeatureAxis]});
}

ValueId scaled_scores(OpBuilder& b, ValueId queries, ValueId keys, std::optional<float> scale) {
  const TensorType type = b.type(queries);
  const Extent& size = type.shape[kFeatureAxis];
  if (!scale && size.is_fixed()) scale = static_cast<float>(1 / std::sqrt(size.fixed()));
  // The scale of an open head size is not rounded to float16.
  const Expr factor =
      scale ? literal(type.element, *scale) : 1 / sqrt(literal(computed_type(type.element), size));
  return unary(b, grouped_product(b, queries, transposed(b, keys, {0, 1, 3, 2})),
               [&](const Expr& product) {
                 return cast(cast(product, factor.element()) * factor, product.element());
               });
}

ValueId capped_scores(OpBuilder& b, ValueId scores, float cap) {
  return cap > 0 ? unary(b, scores, [&](const Expr& x) { return tanh(x / cap) * cap; }) : scores;
}

ValueId rotations_at(OpContext& op, ValueId table, ValueId positions) {
  OpBuilder& b = op.b;
  const Shape rows = b.shape(table);
  require(rows.size() == 2 && b.type(positions).rank() == 2,
          "position_ids and the caches must be matrices");
  op.check_indices(positions, {"position_ids", {0, rows[0] - 1}});
  return gathered(b, table, positions, 0);
}

Extent read_turning_pairs(OpContext& op, ValueId heads) {
  const Extent size = op.b.shape(heads)[kFeatureAxis];
  const int64_t given = op.integer("rotary_embedding_dim", 0);
  const Extent turned = given == 0 ? size : given;
  for (const Extent& condition :
       {is_less(0, turned), is_at_most(turned, size), is_equal(turned / 2 * 2, turned)})
    op.b.require(condition,
                 {"an even number of a head's {} features must turn, not {}", size, turned});
  return turned / 2;
}

ValueId with_pairs(OpBuilder& b, ValueId table, const Extent& pairs) {
  const Shape shape = b.shape(table);
  require(shape.size() == 3, "the caches must hold {} angles for each step", pairs);
  return b.conform(table, {shape[0], shape[1], pairs},
                   {"the caches must hold {} angles for each step", pairs});
}

ValueId rotated_heads(OpBuilder& b, ValueId heads, ValueId cosines, ValueId sines,
                      bool is_interleaved) {
  const Shape shape = b.shape(heads);
  const Extent pairs = b.shape(cosines).back();
  b.require(is_at_most(2 * pairs, shape[kFeatureAxis]),
            {"{} pairs of a head's {} features cannot turn", pairs, shape[kFeatureAxis]});
  for (ValueId* table : {&cosines, &sines})
    *table =
        b.broadcastable(with_pairs(b, *table, pairs), {shape[0], shape[kStepAxis], pairs}, "cache");

  return b.map(shape, [&](const Coordinates& at) {
    const Expr& feature = at[kFeatureAxis];
    const Expr pair = is_interleaved ? feature / 2 : feature % pairs;
    const Expr is_real = is_interleaved ? equal(feature % 2, 0) : feature < pairs;
    const Extent distance = is_interleaved ? 1 : pairs;
    const auto rotation = [&](ValueId table) {
      return b.read(table,
                    broadcast_coordinates(Coordinates{at[0], at[kStepAxis], pair}, b.shape(table)));
    };
    const auto partner = [&](const Extent& offset) {
      return b.read(heads, {at[0], at[1], at[2], feature + offset});
    };
    const Expr x = b.read(heads, at);
    const Expr other = select(is_real, -partner(distance), partner(-distance));
    return select(feature < 2 * pairs, x * rotation(cosines) + other * rotation(sines), x);
  });
}

}  // namespace onnxc

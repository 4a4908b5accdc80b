// This file holds heads as [batch, heads, steps, size]. A model may instead pack them as [batch,
// steps, heads * size].

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/products.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

constexpr int kHeadAxis = 1;
constexpr int kStepAxis = 2;
constexpr int kFeatureAxis = 3;

/// Unpacks the heads of `x`. The attribute `count_name` tells how many heads a packed `x` has.
ValueId unpacked_heads(OpContext& op, ValueId x, std::string_view count_name) {
  const Shape shape = op.b.shape(x);
  require(shape.size() == 3 || shape.size() == 4, "heads must have 3 or 4 axes, not the shape {}",
          to_string(shape));
  if (shape.size() == 4) {
    op.ignore_attribute(count_name);
    return x;
  }
  const auto heads = op.attribute<int64_t>(count_name);
  op.b.require(heads > 0 ? is_equal(shape[2] / heads * heads, shape[2]) : 0,
               {"{} must divide the {} features, but is {}", count_name, shape[2], heads});
  return transposed(op.b, op.b.reshape(x, {shape[0], shape[1], heads, shape[2] / heads}),
                    {0, 2, 1, 3});
}

/// Packs `heads` again if `like` is packed.
ValueId packed_like(OpBuilder& b, ValueId heads, ValueId like) {
  if (b.type(like).rank() == 4) return heads;
  const Shape shape = b.shape(heads);
  return b.reshape(transposed(b, heads, {0, 2, 1, 3}),
                   {shape[0], shape[kStepAxis], shape[kHeadAxis] * shape[kFeatureAxis]});
}

/// Returns the keys or values at input `position`, appended to the cache at input `past_position`.
ValueId read_with_past(OpContext& op, int position, int past_position, ValueId like) {
  const ValueId heads = unpacked_heads(op, op.input_like(position, like), "kv_num_heads");
  if (!op.has_input(past_position)) return heads;
  return concatenated(op.b, {op.input_like(past_position, like), heads}, kStepAxis);
}

/// Multiplies each head of `lhs` by its group's head of `rhs`. The heads of a group are stacked
/// into one taller matrix, so `rhs` is not repeated.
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

/// Applies the mask in input 3, which is either Boolean or additive. Keys past its end are hidden.
ValueId with_mask(OpContext& op, ValueId scores) {
  if (!op.has_input(3)) return scores;
  OpBuilder& b = op.b;
  ValueId mask = op.input(3);
  Shape covered = b.shape(scores);
  // Short masks came in opset 24. Before that, a last axis of extent 1 broadcasts over all keys.
  if (const Shape given = b.shape(mask);
      !given.empty() && (op.opset() >= 24 || always_at_most(2, given.back()))) {
    b.require(is_at_most(given.back(), covered.back()),
              {"the mask {} must broadcast to {}", given, covered});
    covered.back() = given.back();
  }
  mask = b.broadcastable(mask, covered, "mask");
  const Shape extents = b.shape(mask);
  return b.map(b.shape(scores), [&](const Coordinates& at) {
    const Expr score = b.read(scores, at);
    const Expr entry = b.read(mask, broadcast_coordinates(at, extents));
    const Expr is_covered = at.back() < covered.back();
    if (entry.element() == ElementType::Bool) return select(is_covered & entry, score, -INFINITY);
    return select(is_covered, score + cast(entry, score.element()), -INFINITY);
  });
}

/// Visibility decides which keys a query can see, apart from the mask.
class Visibility {
 public:
  Visibility(OpContext& op, const Shape& scores)
      : b_(op.b),
        queries_(scores[kStepAxis]),
        past_(op.has_input(4) ? b_.shape(op.input(4))[kStepAxis] : 0),
        left_(read_reach(op, "left_window_size", scores)),
        right_(read_reach(op, "right_window_size", scores)) {
    if (op.flag("is_causal")) right_ = 0;
    if (!op.has_input(6)) return;
    require(!op.has_input(4), "nonpad_kv_seqlen and past_key must not both be given");
    lengths_ = b_.conform(op.input(6, Types::Integer), {scores[0]},
                          {"nonpad_kv_seqlen must have one entry for each item of the batch"});
    op.check_indices(*lengths_, {"nonpad_kv_seqlen", {0, scores.back()}});
  }

  bool may_hide_every_key() const { return lengths_ || left_; }

  ValueId applied_to(ValueId scores) const {
    if (!lengths_ && !left_ && !right_) return scores;
    return b_.map(b_.shape(scores), [&](const Coordinates& at) {
      return select(is_visible(at), b_.read(scores, at), -INFINITY);
    });
  }

 private:
  /// Reads how far the window reaches on one side, or nothing if it is unlimited there.
  static std::optional<int64_t> read_reach(OpContext& op, std::string_view name,
                                           const Shape& scores) {
    const int64_t reach = op.integer(name, -1);
    require(reach >= -1, "{} must be at least -1, but is {}", name, reach);
    if (reach == -1) return std::nullopt;
    return std::min(
        {reach, (scores[kStepAxis] + scores.back()).bounds().max, kLargestRunTimeIndex});
  }

  Expr is_visible(const Coordinates& at) const {
    const Expr& key = at.back();
    // The queries come after the past keys, or are the last positions before the padding of a
    // cache.
    Expr position = at[kStepAxis] + past_;
    Expr visible = boolean(true);
    if (lengths_) {
      const Expr length = cast(b_.read(*lengths_, {at[0]}), ElementType::Index);
      position = at[kStepAxis] + length - queries_;
      visible = key < length;
    }
    if (left_) visible = visible & (key >= position - *left_);
    if (right_) visible = visible & (key <= position + *right_);
    return visible;
  }

  OpBuilder& b_;
  Extent queries_;
  Extent past_;
  /// A query sees this many keys before (`left_`) and after (`right_`) its own position.
  std::optional<int64_t> left_;
  std::optional<int64_t> right_;
  /// This tensor counts each batch item's keys before the padding.
  std::optional<ValueId> lengths_;
};

/// The scale of an open head size is not rounded to float16.
Expr read_scale(OpContext& op, const TensorType& queries) {
  const Extent& size = queries.shape[kFeatureAxis];
  if (const std::optional<float> given = op.optional_attribute<float>("scale"))
    return literal(queries.element, *given);
  if (size.is_fixed())
    return literal(queries.element, static_cast<float>(1 / std::sqrt(size.fixed())));
  return 1 / sqrt(literal(computed_type(queries.element), size));
}

Results attention(OpContext& op) {
  OpBuilder& b = op.b;
  op.ignore_attribute("softmax_precision");  // Softmax always runs in float32 or wider.
  const ValueId input = op.input(0, Types::Float);
  const ValueId queries = unpacked_heads(op, input, "q_num_heads");
  const ValueId keys = read_with_past(op, 1, 4, input);
  const ValueId values = read_with_past(op, 2, 5, input);
  const Expr scale = read_scale(op, b.type(queries));
  const float cap = op.floating("softcap", 0);

  const ValueId scores = unary(
      b, grouped_product(b, queries, transposed(b, keys, {0, 1, 3, 2})), [&](const Expr& product) {
        return cast(cast(product, scale.element()) * scale, product.element());
      });
  // Capping comes before masking, or it would turn a hidden key's -infinity into a finite score.
  const ValueId capped =
      cap > 0 ? unary(b, scores, [&](const Expr& x) { return tanh(x / cap) * cap; }) : scores;
  const Visibility visibility(op, b.shape(scores));
  const ValueId masked = visibility.applied_to(with_mask(op, capped));
  ValueId weights = softmax_of(b, masked, {kFeatureAxis});
  // A query that sees no key gives zeros, since a NaN would spread to all queries in the next
  // layer.
  if (op.has_input(3) || visibility.may_hide_every_key())
    weights = binary(b, weights, reduced(b, Combiner::Max, masked, {{kFeatureAxis}}),
                     [](const Expr& weight, const Expr& top) {
                       return select(equal(top, -INFINITY), 0, weight);
                     });

  const std::vector stages = {scores, capped, masked, weights};
  const int64_t shown = op.integer("qk_matmul_output_mode", 0);
  require(0 <= shown && shown < std::ssize(stages),
          "qk_matmul_output_mode must be 0 to 3, but is {}", shown);
  return std::vector{packed_like(b, grouped_product(b, weights, values), input), keys, values,
                     stages[shown]};
}

/// Reads the cosines or sines at input `position`, as [batch or 1, steps or 1, pairs].
ValueId read_rotations(OpContext& op, int position, ValueId heads, const Extent& pairs) {
  OpBuilder& b = op.b;
  ValueId table = op.input_like(position, heads);
  if (op.has_input(3)) {
    const ValueId indices = op.input(3, Types::Integer);
    const Shape rows = b.shape(table);
    Shape shape = b.shape(indices);
    require(rows.size() == 2 && shape.size() == 2, "position_ids and the caches must be matrices");
    op.check_indices(indices, {"position_ids", {0, rows[0] - 1}});
    shape.push_back(rows[1]);
    table = b.map(shape, [&](const Coordinates& at) {
      return b.read(table, {coordinate_of(b.read(indices, {at[0], at[1]}), rows[0]), at[2]});
    });
  }
  const Shape shape = b.shape(table);
  require(shape.size() == 3, "the caches must hold {} angles for each step", pairs);
  table = b.conform(table, {shape[0], shape[1], pairs},
                    {"the caches must hold {} angles for each step", pairs});
  return b.broadcastable(table, {b.shape(heads)[0], b.shape(heads)[kStepAxis], pairs}, "cache");
}

/// Rotates pairs of features as complex numbers. A pair is two neighbours if `interleaved` is set,
/// and else one feature from each half.
Results rotary_embedding(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId input = op.input(0, Types::Float);
  const ValueId heads = unpacked_heads(op, input, "num_heads");
  const Extent size = b.shape(heads)[kFeatureAxis];
  const int64_t given = op.integer("rotary_embedding_dim", 0);
  const Extent turned = given == 0 ? size : given;
  const Extent pairs = turned / 2;
  for (const Extent& condition :
       {is_less(0, turned), is_at_most(turned, size), is_equal(2 * pairs, turned)})
    b.require(condition,
              {"an even number of a head's {} features must turn, not {}", size, turned});
  const ValueId cosines = read_rotations(op, 1, heads, pairs);
  const ValueId sines = read_rotations(op, 2, heads, pairs);
  const bool is_interleaved = op.flag("interleaved");

  const ValueId result = b.map(b.shape(heads), [&](const Coordinates& at) {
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
    return select(feature < turned, x * rotation(cosines) + other * rotation(sines), x);
  });
  return packed_like(b, result, input);
}

}  // namespace

OperatorFamily attention_operators() {
  return {"Attention",
          {
              {"Attention", 23, attention, "The values have the queries' element type"},
              {"RotaryEmbedding", 23, rotary_embedding},
          }};
}

}  // namespace onnxc

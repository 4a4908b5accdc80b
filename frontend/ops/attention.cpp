#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/heads.h"
#include "frontend/ops/linear_attention.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// Returns the keys or values at input `position`, appended to the cache at input `past_position`.
ValueId read_with_past(OpContext& op, int position, int past_position, ValueId like) {
  const ValueId heads = read_heads(op, op.input_like(position, like), "kv_num_heads");
  if (!op.has_input(past_position)) return heads;
  return concatenated(op.b, {op.input_like(past_position, like), heads}, kStepAxis);
}

/// The values may have another type than the weights. The product takes the wider of the two.
ValueId weighted_values(OpBuilder& b, ValueId weights, ValueId values) {
  const ElementType type = b.type(weights).element;
  const ElementType other = b.type(values).element;
  const ElementType wider = byte_size(other) > byte_size(type) ? other : type;
  return converted(b, grouped_product(b, converted(b, weights, wider), converted(b, values, wider)),
                   type);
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

Results attention(OpContext& op) {
  OpBuilder& b = op.b;
  op.ignore_attribute("softmax_precision");  // Softmax always runs in float32 or wider.
  const ValueId input = op.input(0, Types::Float);
  const ValueId queries = read_heads(op, input, "q_num_heads");
  const ValueId keys = read_with_past(op, 1, 4, input);
  const ValueId values = read_with_past(op, 2, 5, op.input(2, Types::Float));
  const ValueId scores = scaled_scores(b, queries, keys, op.optional_attribute<float>("scale"));
  const ValueId capped = capped_scores(b, scores, op.floating("softcap", 0));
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
  return std::vector{packed_like(b, weighted_values(b, weights, values), input), keys, values,
                     stages[shown]};
}

/// The tables have a row for each position, or without `position_ids` one for each step.
Results rotary_embedding(OpContext& op) {
  const ValueId input = op.input(0, Types::Float);
  const ValueId heads = read_heads(op, input, "num_heads");
  const auto read_table = [&](int position) {
    const ValueId table = op.input_like(position, heads);
    return op.has_input(3) ? rotations_at(op, table, op.input(3, Types::Integer)) : table;
  };
  const Extent pairs = read_turning_pairs(op, heads);
  const ValueId cosines = with_pairs(op.b, read_table(1), pairs);
  return packed_like(
      op.b, rotated_heads(op.b, heads, cosines, read_table(2), op.flag("interleaved")), input);
}

}  // namespace

OperatorFamily attention_operators() {
  return {"Attention",
          {
              {"Attention", 23, attention},
              {"LinearAttention", 27, linear_attention},
              {"RotaryEmbedding", 23, rotary_embedding},
          }};
}

}  // namespace onnxc

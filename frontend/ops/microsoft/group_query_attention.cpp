#include <cmath>
#include <utility>

#include "frontend/ops/heads.h"
#include "frontend/ops/microsoft/attention.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"
#include "frontend/size_formulas.h"

namespace onnxc {
namespace {

/// GroupQueryAttention puts each sequence's new keys behind its own earlier ones, in a cache that
/// either grows or is longer than they need.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(OpContext& op)
      : op_(op),
        b_(op.b),
        heads_(read_new_heads()),
        batch_(b_.shape(heads_.queries)[0]),
        steps_(b_.shape(heads_.queries)[kStepAxis]),
        longest_(b_.size_of(op.entry(6), {.role = "total_length", .typical = 128})),
        last_keys_(read_for_each_sequence(5, "seqlens_k", longest_ - 1)) {
    refuse_flag(op, "sliding_window_cache");
    for (const std::string_view name : {"k_quant_type", "v_quant_type"}) op.choice(name, {"NONE"});
    // These apply only to inputs and outputs that are refused.
    for (const std::string_view name :
         {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon", "qk_output"})
      op.ignore_attribute(name);
    b_.require(is_at_most(steps_, longest_),
               {"total_sequence_length is {}, but {} steps are new", longest_, steps_});
    if (op.has_input(16)) new_keys_ = read_for_each_sequence(16, "query_seqlens", steps_);
  }

  Results lower() {
    rotate();
    const ValueId keys = cache_with(heads_.keys, 3);
    const ValueId values = cache_with(heads_.values, 4);
    const ValueId scores = capped_scores(b_, scores_of(op_, {heads_.queries, for_each_head(keys)}),
                                         op_.floating("softcap", 0));
    const ValueId weights = softmax_with_sinks(masked(with_attention_bias(op_, scores, 10)));
    return std::vector{packed_heads(b_, grouped_product(b_, weights, for_each_head(values))), keys,
                       values};
  }

 private:
  Heads read_new_heads() const {
    const ValueId query = op_.input(0, Types::Float);
    const auto count = op_.attribute<int64_t>("num_heads");
    const auto groups = op_.attribute<int64_t>("kv_num_heads");
    require(0 < groups && 0 < count && count <= kLargestRunTimeIndex && count % groups == 0,
            "kv_num_heads must divide num_heads, and both must be positive");
    if (op_.has_input(1))
      return {unpacked_heads(b_, query, count, "num_heads"),
              unpacked_heads(b_, op_.input_like(1, query), groups, "kv_num_heads"),
              unpacked_heads(b_, op_.input_like(2, query), groups, "kv_num_heads")};
    const ValueId all = unpacked_heads(b_, query, count + 2 * groups, "the number of all heads");
    const std::vector<ValueId> parts = parts_of(b_, all, kHeadAxis, {count, groups, groups});
    return {parts[0], parts[1], parts[2]};
  }

  ValueId read_for_each_sequence(int position, const std::string& role, const Extent& most) const {
    const ValueId given = op_.input(position, Types::Integer);
    const ValueId list = b_.conform(b_.reshape(given, {b_.type(given).size()}), {batch_},
                                    {"{} must have one entry for each sequence", role});
    op_.check_indices(list, {role, {0, most}});
    return list;
  }

  Expr length_of(const Expr& sequence) const {
    return index_of(b_.read(last_keys_, {sequence})) + 1;
  }
  /// Counts the new steps, which in a prompt may end in padding.
  Expr added_to(const Expr& sequence) const {
    return new_keys_ ? index_of(b_.read(*new_keys_, {sequence})) : Expr(steps_);
  }
  Expr past_of(const Expr& sequence) const {
    return max(length_of(sequence) - added_to(sequence), 0);
  }

  /// A first prompt counts its positions from the very first of `position_ids`.
  ValueId given_positions() const {
    const ValueId ids = b_.conform(op_.input(9, Types::Integer), {batch_, steps_},
                                   {"position_ids must have an entry for each new step"});
    return b_.map({batch_, steps_}, [&](const Coordinates& at) {
      const Expr first = b_.read(ids, {0, 0});
      return select(Expr(steps_) < longest_, b_.read(ids, at),
                    first + number_of(at[1], first.element()));
    });
  }

  void rotate() {
    const bool is_interleaved = op_.flag("rotary_interleaved");
    if (!op_.flag("do_rotary")) {
      for (const int position : {7, 8, 9}) op_.ignore_input(position);
      return;
    }
    ValueId positions = counted_positions(b_, b_.shape(heads_.queries), [&](const Expr& sequence) {
      return number_of(past_of(sequence), ElementType::Int64);
    });
    if (op_.has_input(9)) positions = given_positions();
    const ValueId cosines = rotations_at(op_, op_.input_like(7, heads_.keys), positions);
    const ValueId sines = rotations_at(op_, op_.input_like(8, heads_.keys), positions);
    for (ValueId* heads : {&heads_.queries, &heads_.keys})
      *heads = rotated_heads(b_, *heads, cosines, sines, is_interleaved);
  }

  /// Returns the cache at input `position` with the new heads in it, and zeros behind those.
  ValueId cache_with(ValueId added, int position) const {
    Shape shape = b_.shape(added);
    b_.equate(shape[kStepAxis], steps_, {"there must be a new key and value for each query"});
    std::optional<ValueId> past;
    shape[kStepAxis] = 0;
    if (op_.has_input(position)) {
      past = op_.input_like(position, added);
      require(b_.type(*past).rank() == 4, "the past keys and values must have 4 axes");
      shape[kStepAxis] = b_.shape(*past)[kStepAxis];
      past = b_.conform(*past, shape, {"the past keys and values must have the shape {}", shape});
    }
    if (!new_keys_)
      b_.require(is_at_most(longest_, shape[kStepAxis] + steps_),
                 {"total_sequence_length is {}, but {} steps are cached and {} are new", longest_,
                  shape[kStepAxis], steps_});
    shape[kStepAxis] = max(shape[kStepAxis], longest_);
    return b_.map(shape, [&](const Coordinates& at) {
      const Expr step = at[kStepAxis] - past_of(at[0]);
      const Expr fresh =
          select(step < added_to(at[0]), b_.read(added, {at[0], at[1], step, at[3]}), 0);
      return past ? select(step < 0, b_.read(*past, at), fresh) : fresh;
    });
  }

  /// Repeats the part of a cache that is in use for each query head of its group, as the plain form
  /// of such a model does. The scores then keep their shape throughout, which lets attention fuse.
  ValueId for_each_head(ValueId cache) const {
    Shape shape = b_.shape(cache);
    const Extent groups = std::exchange(shape[kHeadAxis], b_.shape(heads_.queries)[kHeadAxis]);
    shape[kStepAxis] = longest_;
    return b_.map(shape, [&](Coordinates at) {
      at[kHeadAxis] = at[kHeadAxis] / (shape[kHeadAxis] / groups);
      return b_.read(cache, at);
    });
  }

  ValueId masked(ValueId scores) const {
    const bool is_causal = op_.flag("causal", true);
    const int64_t window = std::min(op_.integer("local_window_size", -1), kLargestRunTimeIndex);
    return b_.map(b_.shape(scores), [&](const Coordinates& at) {
      // A query in the padding stands at the last real position, so that it sees some key.
      const Expr last = length_of(at[0]) - 1;
      const Expr position = is_causal ? min(past_of(at[0]) + at[kStepAxis], last) : last;
      Expr is_visible = at.back() <= position;
      if (window > 0) is_visible = is_visible & (at.back() > position - window);
      return select(is_visible, b_.read(scores, at), -INFINITY);
    });
  }

  /// A sink is a score of each head's that takes its share of the weights, and has no value.
  ValueId softmax_with_sinks(ValueId scores) const {
    const bool is_smooth = op_.integer("smooth_softmax", 0) == 1;
    if (!is_smooth && !op_.has_input(11)) return softmax_of(b_, scores, {kFeatureAxis});
    const ValueId sinks = op_.has_input(11)
                              ? per_channel(b_, op_.input_like(11, scores), scores, "head_sink")
                              : filled(b_, {}, literal(b_.type(scores).element, 0));
    const ValueId tops =
        binary(b_, reduced(b_, Combiner::Max, scores, {{kFeatureAxis}}), sinks, Op::Max);
    const auto power = [](const Expr& score, const Expr& top) { return exp(score - top); };
    const ValueId powers = binary(b_, scores, tops, power);
    const ValueId sums = reduced(b_, Combiner::Sum, powers, {{kFeatureAxis}});
    return binary(b_, powers, binary(b_, sums, binary(b_, sinks, tops, power), Op::Add), Op::Div);
  }

  OpContext& op_;
  OpBuilder& b_;
  Heads heads_;
  Extent batch_;
  Extent steps_;
  Extent longest_;     ///< No sequence has more steps than this, with the new ones.
  ValueId last_keys_;  ///< This list holds the position of each sequence's last key.
  std::optional<ValueId> new_keys_;
};

}  // namespace

Results group_query_attention(OpContext& op) {
  op.b.set_label("attention");
  return GroupQueryAttention(op).lower();
}

}  // namespace onnxc

// ONNX Runtime's optimiser for transformers and its exporter of language models write these
// operators. Where their specification is silent, they do what its CPU kernels do.

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/heads.h"
#include "frontend/ops/microsoft/integer_products.h"
#include "frontend/ops/products.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"
#include "frontend/size_formulas.h"

namespace onnxc {
namespace {

struct Heads {
  ValueId queries;
  ValueId keys;
  ValueId values;
};

void refuse_flag(OpContext& op, std::string_view name) {
  if (op.flag(name)) throw Unsupported("{} is not supported", name);
}

/// A scale of 0 stands for the default.
ValueId scores_of(OpContext& op, const Heads& heads) {
  const float scale = op.floating("scale", 0);
  return scaled_scores(op.b, heads.queries, heads.keys,
                       scale != 0 ? std::optional(scale) : std::nullopt);
}

ValueId with_attention_bias(OpContext& op, ValueId scores, int position) {
  if (!op.has_input(position)) return scores;
  const ValueId bias = op.input_like(position, scores);
  return binary(op.b, scores, op.b.broadcastable(bias, op.b.shape(scores), "attention bias"),
                Op::Add);
}

/// Returns a Bool [batch, 1, queries or 1, keys] that is false for padding. The mask is a flag for
/// each key, or a list of where each sequence ends, which a list of where each starts may follow.
ValueId real_keys(OpBuilder& b, ValueId mask, const Shape& scores) {
  const Extent& batch = scores[0];
  const Shape given = b.shape(mask);
  const Message mismatch("the mask {} does not suit the scores {}", given, scores);
  if (given.size() == 1) {
    const Extent has_starts = is_equal(given[0], 2 * batch);
    if (given[0] != batch)
      b.require(max(has_starts, max(is_equal(given[0], batch), is_equal(given[0], 3 * batch + 2))),
                mismatch);
    return b.map({batch, 1, 1, scores.back()}, [&](const Coordinates& at) {
      const Expr is_before_end = at[3] < index_of(b.read(mask, {at[0]}));
      if (given[0] == batch) return is_before_end;
      return is_before_end & (at[3] >= index_of(b.read(mask, {batch + at[0]})) * has_starts);
    });
  }
  if (given.size() > 3) throw Unsupported("a mask of {} axes is not supported", given.size());
  const Extent queries = given.size() == 3 ? scores[kStepAxis] : 1;
  mask = given.size() == 3 ? b.conform(mask, {batch, queries, scores.back()}, mismatch)
                           : b.conform(mask, {batch, scores.back()}, mismatch);
  return unary(b, b.reshape(mask, {batch, 1, queries, scores.back()}),
               [](const Expr& flag) { return flag > 0; });
}

/// These are the positions of the inputs that Attention and its kin add to the scores.
struct MaskInputs {
  int padding;
  int bias;
};

/// Returns the packed result, and the scores that went into the softmax. The first query comes
/// after `past` keys.
std::pair<ValueId, ValueId> attend(OpContext& op, const Heads& heads, MaskInputs inputs,
                                   const Extent& past) {
  OpBuilder& b = op.b;
  ValueId scores = with_attention_bias(op, scores_of(op, heads), inputs.bias);
  const Shape shape = b.shape(scores);
  const float penalty = op.floating("mask_filter_value", -10000);
  if (op.has_input(inputs.padding)) {
    const ValueId is_real = real_keys(b, op.input(inputs.padding, Types::Integer), shape);
    const Expr zero = literal(b.type(scores).element, 0);
    const ValueId offsets =
        unary(b, is_real, [&](const Expr& flag) { return select(flag, zero, penalty); });
    scores = binary(b, scores, offsets, Op::Add);
  }
  if (op.flag("unidirectional")) {
    scores = b.map(shape, [&](const Coordinates& at) {
      // The last query sees every key, also if there are more new keys than queries.
      const Expr& query = at[kStepAxis];
      return select((at.back() <= query + past) | (query >= shape[kStepAxis] - 1),
                    b.read(scores, at), -INFINITY);
    });
  }
  const ValueId weights = softmax_of(b, scores, {kFeatureAxis});
  return {packed_heads(b, grouped_product(b, weights, heads.values)), scores};
}

/// Appends the new keys and values to the past ones, and returns how many those were.
Extent append_to_past(OpBuilder& b, Heads& heads, ValueId past_keys, ValueId past_values) {
  require(b.type(past_keys).rank() == 4, "the past keys must have 4 axes");
  heads.keys = concatenated(b, {past_keys, heads.keys}, kStepAxis);
  heads.values = concatenated(b, {past_values, heads.values}, kStepAxis);
  return b.shape(past_keys)[kStepAxis];
}

/// Finishes Attention and QAttention, whose past holds the keys and the values in one tensor.
Results self_attention(OpContext& op, const std::vector<ValueId>& projected, MaskInputs inputs,
                       int past_position) {
  OpBuilder& b = op.b;
  b.set_label("attention");
  refuse_flag(op, "do_rotary");
  op.ignore_attribute("rotary_embedding_dim");
  refuse_flag(op, "past_present_share_buffer");
  const auto count = op.attribute<int64_t>("num_heads");
  const auto unpacked = [&](size_t i) {
    return unpacked_heads(b, projected[i], count, "num_heads");
  };
  Heads heads{unpacked(0), unpacked(1), unpacked(2)};
  Extent past = 0;
  if (op.has_input(past_position)) {
    const ValueId both = op.input_like(past_position, heads.keys);
    require(b.type(both).rank() == 5, "the past must have 5 axes");
    b.equate(b.shape(both)[0], 2, {"the past must hold the keys and the values"});
    const ValueId past_keys = slice_at(b, both, 0, 0);
    past = append_to_past(b, heads, past_keys, slice_at(b, both, 0, 1));
  }
  const ValueId output = attend(op, heads, inputs, past).first;
  if (!op.is_output_used(1)) return output;
  return std::vector{output, stacked(b, {heads.keys, heads.values}, 0)};
}

Shape read_projected_sizes(OpContext& op) {
  const Shape weights = op.b.shape(op.input(1));
  require(weights.size() == 2, "the weights must be a matrix");
  const std::optional<Integers> sizes = op.optional_attribute<Integers>("qkv_hidden_sizes");
  require(!sizes || sizes->size() == 3, "qkv_hidden_sizes must have three entries");
  return sizes ? op.b.valid(to_shape(*sizes)) : Shape(3, weights[1] / 3);
}

/// The weights are cut rather than the product, so that each part is dense where it is read.
Results projecting_attention(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Float);
  const Shape sizes = read_projected_sizes(op);
  b.set_label("");
  std::vector<ValueId> parts = parts_of(b, op.input_like(1, x), 1, sizes);
  b.set_label("matmul");
  for (ValueId& part : parts) part = matrix_product(b, x, part);
  b.set_label("");
  if (op.has_input(2)) {
    const ValueId bias = b.reshape(op.input_like(2, x), {b.type(op.input(2)).size()});
    for (size_t i = 0; const ValueId part : parts_of(b, bias, 0, sizes)) {
      parts[i] = binary(b, parts[i], part, Op::Add);
      ++i;
    }
  }
  return self_attention(op, parts, {.padding = 3, .bias = 5}, 4);
}

Results quantized_attention(OpContext& op) {
  constexpr int kNoSuchInput = 9;
  const Shape sizes = read_projected_sizes(op);
  const ValueId projected = integer_product_as_floats(
      op, {.left_scale = 3, .left_zero = 6, .right_scale = 4, .right_zero = 7, .bias = 2});
  return self_attention(op, parts_of(op.b, projected, op.b.type(projected).rank() - 1, sizes),
                        {.padding = 5, .bias = kNoSuchInput}, 8);
}

/// Reads the queries, keys and values, which may be interleaved in the first input or the second.
Heads read_separate_or_interleaved(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId query = op.input(0, Types::Float);
  const auto count = op.attribute<int64_t>("num_heads");
  std::optional<ValueId> bias;
  if (op.has_input(3)) bias = b.reshape(op.input_like(3, query), {b.type(op.input(3)).size()});
  Extent bias_start = 0;
  const auto read = [&](int position, int part) {
    ValueId x = op.input_like(position, query);
    // Keys and values that are heads already come from an earlier run, and have their bias.
    if (position > 0 && b.type(x).rank() == 4) return x;
    if (const Shape shape = b.shape(x); shape.size() == 5) {
      b.equate(shape[3], 3 - position,
               {"input {} must interleave {} tensors", Extent(position), Extent(3 - position)});
      x = b.reshape(slice_at(b, x, 3, part), {shape[0], shape[1], shape[2] * shape[4]});
    }
    require(b.type(x).rank() == 3, "input {} must have 3 axes", position);
    if (const Extent width = b.shape(x).back(); bias) {
      b.require(is_at_most(bias_start + width, b.shape(*bias)[0]), {"the bias is too short"});
      x = binary(b, x, sliced(b, *bias, 0, {.start = bias_start, .count = width}), Op::Add);
      bias_start += width;
    }
    return unpacked_heads(b, x, count, "num_heads");
  };
  if (b.type(query).rank() == 5) return {read(0, 0), read(0, 1), read(0, 2)};
  return {read(0, 0), read(1, 0), b.type(op.input(1)).rank() == 5 ? read(1, 1) : read(2, 0)};
}

Results multi_head_attention(OpContext& op) {
  op.b.set_label("attention");
  Heads heads = read_separate_or_interleaved(op);
  Extent past = 0;
  if (op.has_input(6))
    past = append_to_past(op.b, heads, op.input_like(6, heads.keys), op.input_like(7, heads.keys));
  const auto [output, scores] = attend(op, heads, {.padding = 4, .bias = 5}, past);
  return std::vector{output, heads.keys, heads.values, scores};
}

/// Returns positions that count the steps from `first`, which is an Int64 formula of the batch
/// item.
ValueId counted_positions(OpBuilder& b, const Shape& heads, const UnaryFormula& first) {
  return b.map({heads[0], heads[kStepAxis]}, [&](const Coordinates& at) {
    return first(at[0]) + number_of(at[1], ElementType::Int64);
  });
}

Results positioned_rotary_embedding(OpContext& op) {
  OpBuilder& b = op.b;
  if (op.floating("scale", 1) != 1) throw Unsupported("a scale is not supported");
  op.ignore_attribute("is_packed_batching");  // This only lifts a limit on the number of steps.
  const ValueId input = op.input(0, Types::Float);
  const ValueId cosines = op.input_like(2, input);
  require(b.type(cosines).rank() == 2, "the caches must be matrices");
  int64_t count = op.integer("num_heads", 0);
  // Without a count, a head has two features for each angle.
  if (count == 0 && b.type(input).rank() == 3)
    count = b.shape(input).back().fixed() / std::max<int64_t>(2 * b.shape(cosines)[1].fixed(), 1);
  const ValueId heads =
      b.type(input).rank() == 4 ? input : unpacked_heads(b, input, count, "num_heads");

  ValueId positions = op.input(1, Types::Integer);
  if (b.type(positions).rank() < 2) {
    const Expr first = cast(b.read(op.scalar_like(1, positions), {}), ElementType::Int64);
    positions = counted_positions(b, b.shape(heads), [&](const Expr&) { return first; });
  }
  const ValueId angles =
      with_pairs(b, rotations_at(op, cosines, positions), read_turning_pairs(op, heads));
  const ValueId sines = rotations_at(op, op.input_like(3, input), positions);
  return packed_like(b, rotated_heads(b, heads, angles, sines, op.flag("interleaved")), input);
}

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
    const auto in_use = [&](ValueId cache) {
      return sliced(b_, cache, kStepAxis, {.count = longest_});
    };
    const ValueId scores = capped_scores(b_, scores_of(op_, {heads_.queries, in_use(keys)}),
                                         op_.floating("softcap", 0));
    const ValueId weights = softmax_with_sinks(masked(with_attention_bias(op_, scores, 10)));
    return std::vector{packed_heads(b_, grouped_product(b_, weights, in_use(values))), keys,
                       values};
  }

 private:
  Heads read_new_heads() const {
    const ValueId query = op_.input(0, Types::Float);
    const auto count = op_.attribute<int64_t>("num_heads");
    const auto groups = op_.attribute<int64_t>("kv_num_heads");
    require(0 < groups && groups <= count && count <= kLargestRunTimeIndex,
            "kv_num_heads must lie between 1 and num_heads");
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

Results group_query_attention(OpContext& op) {
  op.b.set_label("attention");
  return GroupQueryAttention(op).lower();
}

}  // namespace

OperatorFamily microsoft_attention_operators() {
  constexpr std::string_view kSelfAttentionLimits = "No `do_rotary` or `past_present_share_buffer`";
  return {"Attention, in the domain `com.microsoft`",
          {
              {"Attention", 1, projecting_attention, kSelfAttentionLimits},
              {"GroupQueryAttention", 1, group_query_attention,
               "No quantised or windowed cache, no norms of heads, and no `output_qk`"},
              {"MultiHeadAttention", 1, multi_head_attention, "No shared buffer for the cache"},
              {"QAttention", 1, quantized_attention, kSelfAttentionLimits},
              {"RotaryEmbedding", 1, positioned_rotary_embedding, "No `scale`"},
          },
          kMicrosoftDomain};
}

}  // namespace onnxc

// ONNX Runtime's optimiser for transformers and its exporter of language models write these
// operators. Where their specification is silent, they do what its CPU kernels do.

#include "frontend/ops/microsoft/attention.h"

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
      Expr is_before_end = at[3] < index_of(b.read(mask, {at[0]}));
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
    Expr first = cast(b.read(op.scalar_like(1, positions), {}), ElementType::Int64);
    positions = counted_positions(b, b.shape(heads), [&](const Expr&) { return first; });
  }
  const ValueId angles =
      with_pairs(b, rotations_at(op, cosines, positions), read_turning_pairs(op, heads));
  const ValueId sines = rotations_at(op, op.input_like(3, input), positions);
  return packed_like(b, rotated_heads(b, heads, angles, sines, op.flag("interleaved")), input);
}

}  // namespace

void refuse_flag(OpContext& op, std::string_view name) {
  if (op.flag(name)) throw Unsupported("{} is not supported", name);
}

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

ValueId counted_positions(OpBuilder& b, const Shape& heads, const UnaryFormula& first) {
  return b.map({heads[0], heads[kStepAxis]}, [&](const Coordinates& at) {
    return first(at[0]) + number_of(at[1], ElementType::Int64);
  });
}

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

// ONNX Runtime's optimiser fuses a norm with the sums or the embeddings before it.

#include "frontend/ops/norms.h"

#include "frontend/ops/activations.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/quantization.h"
#include "frontend/ops/rearranging.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

constexpr float kBertEpsilon = 1e-12F;

Axes last_axis(const OpBuilder& b, ValueId x) { return {resolve_axis(-1, b.type(x).rank())}; }

ValueId applied(OpBuilder& b, ValueId x, Op operation, ValueId operand, std::string_view role) {
  return binary(b, x, b.broadcastable(operand, b.shape(x), role), operation);
}

/// The simplified form leaves the mean in, and has no shift.
template <bool IsSimplified>
Results skip_layer_normalization(OpContext& op) {
  constexpr int kBias = IsSimplified ? 3 : 4;
  OpBuilder& b = op.b;
  b.set_label("add");
  ValueId sum = op.input(0, Types::Float);
  if (op.has_input(kBias)) sum = applied(b, sum, Op::Add, op.input_like(kBias, sum), "bias");
  sum = applied(b, sum, Op::Add, op.input_like(1, sum), "skip");

  b.set_label(IsSimplified ? "rms_normalization" : "layer_normalization");
  const float epsilon = op.floating("epsilon", kBertEpsilon);
  const Standardized unit = IsSimplified ? divide_by_rms(b, sum, last_axis(b, sum), epsilon)
                                         : standardize(b, sum, last_axis(b, sum), epsilon);
  ValueId y = applied(b, unit.result, Op::Mul, op.input_like(2, sum), "gamma");
  if (!IsSimplified && op.has_input(3)) y = applied(b, y, Op::Add, op.input_like(3, sum), "beta");
  return std::vector{y, converted(b, unit.mean, ElementType::Float32),
                     converted(b, unit.inverse_deviation, ElementType::Float32), sum};
}

/// Returns a row of `table` for each of the ids in input `position`.
ValueId embedded(OpContext& op, ValueId table, int position) {
  OpBuilder& b = op.b;
  const ValueId ids = op.input(position, Types::Integer);
  const Shape rows = b.shape(table);
  require(rows.size() == 2 && b.type(ids).rank() == 2,
          "the ids and the embeddings must be matrices");
  op.check_indices(ids, {"indices", {0, rows[0] - 1}});
  return gathered(b, table, ids, 0);
}

/// Inputs 2 to 6 are the three tables, gamma and beta, which `read_floats` reads.
Results embed_and_normalize(OpContext& op, const std::function<ValueId(int)>& read_floats,
                            bool has_positions) {
  OpBuilder& b = op.b;
  b.set_label("gather");
  ValueId sum = embedded(op, read_floats(2), 0);
  const Shape shape = b.shape(sum);
  const auto add = [&](ValueId rows, std::string_view role) {
    require(b.type(rows).element == b.type(sum).element, "the embeddings must have one type");
    sum = applied(b, sum, Op::Add, rows, role);
  };
  if (const ValueId table = read_floats(3); has_positions) {
    add(embedded(op, table, 8), "positions");
  } else {
    require(b.type(table).rank() == 2, "the embeddings must be matrices");
    b.require(is_at_most(shape[1], b.shape(table)[0]),
              {"there are {} steps, but only {} positions", shape[1], b.shape(table)[0]});
    add(sliced(b, table, 0, {.count = shape[1]}), "positions");
  }
  if (op.has_input(1)) add(embedded(op, read_floats(4), 1), "segments");
  op.ignore_input(4);

  b.set_label("layer_normalization");
  const ValueId unit = standardize(b, sum, {2}, op.floating("epsilon", kBertEpsilon)).result;
  const auto like_sum = [&](int position) {
    return converted(b, read_floats(position), b.type(sum).element);
  };
  const ValueId scaled = applied(b, unit, Op::Mul, like_sum(5), "gamma");
  const ValueId y = applied(b, scaled, Op::Add, like_sum(6), "beta");

  op.ignore_attribute("mask_index_type");  // This only says whether the second output is used.
  b.set_label("mask_lengths");
  if (!op.has_input(7))
    return std::vector{y, filled(b, {shape[0]}, literal(ElementType::Int32, 0)), sum};
  const ValueId mask = b.conform(op.input(7, Types::Integer), {shape[0], shape[1]},
                                 {"the mask must have the shape of the ids"});
  const ValueId lengths = reduced(b, Combiner::Sum, mask, {{1}, false}, [](const Expr& flag) {
    return cast(equal(flag, 1), ElementType::Int32);
  });
  return std::vector{y, lengths, sum};
}

Results embed_layer_normalization(OpContext& op) {
  return embed_and_normalize(
      op, [&](int position) { return op.input(position, Types::Float); }, op.has_input(8));
}

/// Each quantised input has its scale six inputs later, and its zero point five after that.
Results quantized_embed_layer_normalization(OpContext& op) {
  const auto read_floats = [&](int position) {
    const ValueId q = op.input(position, Types::Integer);
    const ValueId scale = op.scalar_like(position + 6, op.input(position + 6, Types::Float));
    return dequantized(op.b, q, {scale, read_zero_point(op, position + 11, op.b.type(q).element)});
  };
  return embed_and_normalize(op, read_floats, false);
}

/// The activation, if there is one, is SiLU.
ValueId group_normalized(OpContext& op, ValueId x) {
  OpBuilder& b = op.b;
  const bool has_channels_last = op.flag("channels_last", true);
  if (has_channels_last) x = with_channels_first(b, x);
  const ValueId groups = standardize_groups(op, x, op.attribute<int64_t>("groups"));
  ValueId y = scale_and_shift_channels(op, b.reshape(groups, b.shape(x)));
  if (op.flag("activation"))
    y = unary(b, y, [](const Expr& element) { return element * activations::sigmoid(element); });
  return has_channels_last ? with_channels_last(b, y) : y;
}

Results group_norm(OpContext& op) { return group_normalized(op, op.image(0, Types::Float)); }

Results skip_group_norm(OpContext& op) {
  OpBuilder& b = op.b;
  if (!op.flag("channels_last", true)) throw Unsupported("the channels must come last");
  ValueId sum = op.image(0, Types::Float);
  ValueId skip = op.input_like(3, sum);
  if (const Shape shape = b.shape(skip); shape.size() == 2)
    skip = b.reshape(skip, {shape[0], 1, 1, shape[1]});
  sum = applied(b, sum, Op::Add, skip, "skip");
  if (op.has_input(4)) sum = applied(b, sum, Op::Add, op.input_like(4, sum), "bias");
  return std::vector{group_normalized(op, sum), sum};
}

}  // namespace

OperatorFamily microsoft_norm_operators() {
  return {"Normalisation, in the domain `com.microsoft`",
          {
              {"EmbedLayerNormalization", 1, embed_layer_normalization},
              {"GroupNorm", 1, group_norm},
              {"QEmbedLayerNormalization", 1, quantized_embed_layer_normalization},
              {"SkipGroupNorm", 1, skip_group_norm, "Only `channels_last`"},
              {"SkipLayerNormalization", 1, skip_layer_normalization<false>},
              {"SkipSimplifiedLayerNormalization", 1, skip_layer_normalization<true>},
          },
          kMicrosoftDomain};
}

}  // namespace onnxc

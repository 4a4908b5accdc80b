#include "frontend/ops/formulas.h"

namespace onnxc {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

/// A per-channel parameter, which may have another floating-point type than the image.
ValueId channel_input(OpContext& op, int position, ValueId image, std::string_view role) {
  const ValueId list = op.input(position, Types::Float);
  return per_channel(op.b, converted(op.b, list, op.b.type(image).element), image, role);
}

bool is_training(OpContext& op) {
  if (op.opset() >= 14) return op.flag("training_mode");
  return op.opset() >= 7 ? op.output_count() > 1 : !op.flag("is_test");
}

/// Three Maps of one operation each, which the passes fold into a convolution one by one.
Results batch_normalization(OpContext& op) {
  GraphBuilder& b = op.b;
  if (is_training(op)) throw Unsupported("training mode is not supported (call model.eval())");
  if (op.opset() < 9 && !op.flag("spatial", true)) throw Unsupported("spatial=0 is not supported");
  op.ignore_attribute("momentum");
  b.set_label("batch_norm");
  const ValueId x = op.image(0, Types::Float);
  const ValueId gamma = channel_input(op, 1, x, "scale");
  const ValueId beta = channel_input(op, 2, x, "bias");
  const ValueId mean = channel_input(op, 3, x, "mean");
  const ValueId variance = channel_input(op, 4, x, "variance");
  const float epsilon = op.real("epsilon", kDefaultEpsilon);
  const ValueId factor = binary(b, gamma, variance, [&](const Expr& scale, const Expr& spread) {
    return scale / sqrt(spread + epsilon);
  });
  return binary(b, binary(b, binary(b, x, mean, Op::Sub), factor, Op::Mul), beta, Op::Add);
}

/// 1 / sqrt(mean(x * x) + epsilon).
ValueId inverse_rms(OpContext& op, ValueId x, const Axes& axes) {
  const float epsilon = op.real("epsilon", kDefaultEpsilon);
  return unary(op.b, mean_of(op.b, x, {axes}, square),
               [&](const Expr& mean) { return 1 / sqrt(mean + epsilon); });
}

struct Standardized {
  ValueId result;
  ValueId mean;
  ValueId inverse_deviation;
};

/// Takes the variance of the centred values, which keeps its digits when the mean is large.
Standardized standardize(OpContext& op, ValueId x, const Axes& axes) {
  const ValueId mean = mean_of(op.b, x, {axes});
  const ValueId centred = binary(op.b, x, mean, Op::Sub);
  const ValueId inverse_deviation = inverse_rms(op, centred, axes);
  return {binary(op.b, centred, inverse_deviation, Op::Mul), mean, inverse_deviation};
}

ValueId scale_and_shift_channels(OpContext& op, ValueId x) {
  const ValueId scaled = binary(op.b, x, channel_input(op, 1, x, "scale"), Op::Mul);
  return binary(op.b, scaled, channel_input(op, 2, x, "bias"), Op::Add);
}

/// Statistics are computed in the input's type, which is never narrower than float32.
void read_stash_type(OpContext& op) {
  if (element_type_of(op.integer("stash_type", 1)) != ElementType::Float32)
    throw Unsupported("only a stash_type of float32 is supported");
}

Axes read_trailing_axes(OpContext& op, ValueId x) {
  const int rank = op.b.type(x).rank();
  return axes_between(resolve_axis(op.integer("axis", -1), rank), rank);
}

ValueId with_parameter(OpContext& op, ValueId x, Op operation, int position) {
  const ValueId parameter = op.input_like(position, x);
  require_broadcasts_to(op.b, parameter, op.b.shape(x), position == 1 ? "scale" : "bias");
  return binary(op.b, x, parameter, operation);
}

Results layer_normalization(OpContext& op) {
  read_stash_type(op);
  const ValueId x = op.input(0, Types::Float);
  const Standardized standard = standardize(op, x, read_trailing_axes(op, x));
  ValueId y = with_parameter(op, standard.result, Op::Mul, 1);
  if (op.has_input(2)) y = with_parameter(op, y, Op::Add, 2);
  return std::vector{y, converted(op.b, standard.mean, ElementType::Float32),
                     converted(op.b, standard.inverse_deviation, ElementType::Float32)};
}

Results rms_normalization(OpContext& op) {
  read_stash_type(op);
  op.b.set_label("rms_normalization");
  const ValueId x = op.input(0, Types::Float);
  const ValueId unit = binary(op.b, x, inverse_rms(op, x, read_trailing_axes(op, x)), Op::Mul);
  return with_parameter(op, unit, Op::Mul, 1);
}

Results instance_normalization(OpContext& op) {
  const ValueId x = op.image(0, Types::Float);
  const Axes pixels = axes_between(kFirstSpatialAxis, op.b.type(x).rank());
  return scale_and_shift_channels(op, standardize(op, x, pixels).result);
}

Results group_normalization(OpContext& op) {
  GraphBuilder& b = op.b;
  read_stash_type(op);
  const ValueId x = op.image(0, Types::Float);
  const Shape shape = b.shape(x);
  const auto groups = op.attribute<int64_t>("num_groups");
  require(groups > 0 && shape[kChannelAxis] % groups == 0,
          "num_groups must divide the {} channels, but is {}", shape[kChannelAxis], groups);
  const int64_t per_group = element_count(std::span(shape).subspan(kChannelAxis)) / groups;
  const ValueId unit = standardize(op, b.reshape(x, {shape[0], groups, per_group}), {2}).result;
  // Before opset 21, the scale and the bias have one entry for each group.
  if (op.opset() < 21) return b.reshape(scale_and_shift_channels(op, unit), shape);
  return scale_and_shift_channels(op, b.reshape(unit, shape));
}

Results lp_normalization(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  const int axis = resolve_axis(op.integer("axis", -1), op.b.type(x).rank());
  const int64_t p = op.integer("p", 2);
  require(p == 1 || p == 2, "p must be 1 or 2, but is {}", p);
  const ValueId sums = reduced(op.b, Combiner::Sum, x, {{axis}}, [&](const Expr& element) {
    return p == 1 ? abs(element) : square(element);
  });
  return binary(op.b, x, sums, [&](const Expr& element, const Expr& sum) {
    return select(equal(sum, 0), 0, element / (p == 1 ? sum : sqrt(sum)));
  });
}

Results local_response_normalization(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId x = op.image(0, Types::Float);
  const auto size = op.attribute<int64_t>("size");
  require(size > 0 && size <= INT32_MAX, "size must be a number of channels, but is {}", size);
  const auto neighbour = [&](Coordinates at, const Coordinates& over) {
    at[kChannelAxis] = at[kChannelAxis] + over[0] - (size - 1) / 2;
    return square(b.read(x, at));
  };
  const ValueId sums = b.reduce(Combiner::Sum, b.shape(x), {size}, neighbour);
  return binary(b, x, sums, [&](const Expr& element, const Expr& sum) {
    const double weight = op.real("alpha", 1e-4F) / static_cast<double>(size);
    return element / pow(sum * weight + op.real("bias", 1), op.real("beta", 0.75F));
  });
}

struct Shifted {
  ValueId logits;  ///< At most 0, so that their exponentials cannot overflow.
  Reduction over;
};

/// Before opset 13, a softmax spans every axis from `axis` on.
Shifted shifted_logits(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  const int rank = op.b.type(x).rank();
  const bool flattens = op.opset() < 13;
  const int axis = resolve_axis(op.integer("axis", flattens ? 1 : -1), rank);
  const Reduction over{axes_between(axis, flattens ? rank : axis + 1)};
  return {binary(op.b, x, reduced(op.b, Combiner::Max, x, over), Op::Sub), over};
}

Results softmax(OpContext& op) {
  const Shifted shifted = shifted_logits(op);
  const ValueId powers = unary(op.b, shifted.logits, [](const Expr& x) { return exp(x); });
  return binary(op.b, powers, reduced(op.b, Combiner::Sum, powers, shifted.over), Op::Div);
}

Results log_softmax(OpContext& op) {
  const Shifted shifted = shifted_logits(op);
  const ValueId sums = reduced(op.b, Combiner::Sum, shifted.logits, shifted.over,
                               [](const Expr& x) { return exp(x); });
  const ValueId logarithms = unary(op.b, sums, [](const Expr& sum) { return log(sum); });
  return binary(op.b, shifted.logits, logarithms, Op::Sub);
}

}  // namespace

OperatorFamily norm_operators() {
  return {"Normalisation",
          {
              {"BatchNormalization", 6, batch_normalization, "Inference only; no `spatial=0`"},
              {"GroupNormalization", 18, group_normalization, "`stash_type` float32"},
              {"InstanceNormalization", 6, instance_normalization},
              {"LayerNormalization", 17, layer_normalization, "`stash_type` float32"},
              {"LogSoftmax", 1, log_softmax},
              {"LpNormalization", 1, lp_normalization},
              {"LRN", 1, local_response_normalization},
              {"RMSNormalization", 23, rms_normalization, "`stash_type` float32"},
              {"Softmax", 1, softmax},
          }};
}

}  // namespace onnxc

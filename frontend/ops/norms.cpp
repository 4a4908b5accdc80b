#include "frontend/ops/norms.h"

#include "frontend/ops/elementwise.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

float read_epsilon(OpContext& op) { return op.floating("epsilon", 1e-5F); }

/// Reads a per-channel parameter, which may have another floating-point type than the image.
ValueId channel_input(OpContext& op, int position, ValueId image, std::string_view role) {
  const ValueId list = op.input(position, Types::Float);
  return per_channel(op.b, converted(op.b, list, op.b.type(image).element), image, role);
}

bool is_training(OpContext& op) {
  if (op.opset() >= 14) return op.flag("training_mode");
  return op.opset() >= 7 ? op.output_count() > 1 : !op.flag("is_test");
}

/// With spatial=0, old opsets have a parameter for each element of an image, not for each channel.
ValueId batch_norm_input(OpContext& op, int position, ValueId x, std::string_view role) {
  if (op.opset() >= 9 || op.flag("spatial", true)) return channel_input(op, position, x, role);
  const ValueId parameter = op.input_like(position, x);
  const Shape shape = op.b.shape(x);
  return op.b.conform(parameter, {shape.begin() + 1, shape.end()},
                      {"with spatial=0 the {} must have the shape of one image", role});
}

/// Emits three Maps of one operation each, which `fold_batch_norm` can fold into a convolution.
ValueId batch_normalized(OpContext& op, ValueId x, ValueId mean, ValueId variance) {
  OpBuilder& b = op.b;
  const ValueId gamma = batch_norm_input(op, 1, x, "scale");
  const ValueId beta = batch_norm_input(op, 2, x, "bias");
  const float epsilon = read_epsilon(op);
  const ValueId factor = binary(b, gamma, variance, [&](const Expr& scale, const Expr& spread) {
    return scale / sqrt(spread + epsilon);
  });
  return binary(b, binary(b, binary(b, x, mean, Op::Sub), factor, Op::Mul), beta, Op::Add);
}

Results batch_normalization(OpContext& op) {
  OpBuilder& b = op.b;
  b.set_label("batch_norm");
  const ValueId x = op.image(0, Types::Float);
  const ValueId mean = batch_norm_input(op, 3, x, "mean");
  const ValueId variance = batch_norm_input(op, 4, x, "variance");
  const float momentum = op.floating("momentum", 0.9F);
  if (!is_training(op)) return batch_normalized(op, x, mean, variance);
  if (op.opset() < 14)
    throw Unsupported("training mode is not supported before opset 14 (call model.eval())");

  Axes axes = axes_between(0, b.type(x).rank());
  std::erase(axes, kChannelAxis);
  const ValueId batch_mean = mean_of(b, x, {axes});
  const ValueId batch_variance = mean_of(b, binary(b, x, batch_mean, Op::Sub), {axes}, square);
  const auto running = [&](ValueId old, ValueId current) {
    const ValueId blend = binary(b, old, current, [&](const Expr& before, const Expr& now) {
      return before * momentum + now * (1 - momentum);
    });
    return converted(b, b.reshape(blend, {b.shape(x)[kChannelAxis]}), b.type(op.input(3)).element);
  };
  return std::vector{batch_normalized(op, x, batch_mean, batch_variance), running(mean, batch_mean),
                     running(variance, batch_variance)};
}

/// Returns the type of the statistics outputs. They are always computed in float32 or wider.
ElementType read_stash_type(OpContext& op) {
  const ElementType type = element_type_of(op.integer("stash_type", 1));
  require(is_float(type), "stash_type must be a floating-point type, but is {}", to_string(type));
  return type;
}

Axes read_trailing_axes(OpContext& op, ValueId x) {
  const int rank = op.b.type(x).rank();
  return axes_between(resolve_axis(op.integer("axis", -1), rank), rank);
}

ValueId with_parameter(OpContext& op, ValueId x, Op operation, int position) {
  const ValueId parameter = op.b.broadcastable(op.input_like(position, x), op.b.shape(x),
                                               position == 1 ? "scale" : "bias");
  return binary(op.b, x, parameter, operation);
}

Results layer_normalization(OpContext& op) {
  const ElementType stash_type = read_stash_type(op);
  const ValueId x = op.input(0, Types::Float);
  const Standardized standard = standardize(op.b, x, read_trailing_axes(op, x), read_epsilon(op));
  ValueId y = with_parameter(op, standard.result, Op::Mul, 1);
  if (op.has_input(2)) y = with_parameter(op, y, Op::Add, 2);
  op.set_narrow_result(nullptr);  // The statistics are never narrow.
  return std::vector{op.b.typed_like(x, y), converted(op.b, standard.mean, stash_type),
                     converted(op.b, standard.inverse_deviation, stash_type)};
}

Results rms_normalization(OpContext& op) {
  const ElementType stash_type = read_stash_type(op);
  op.b.set_label("rms_normalization");
  const ValueId x = op.input(0, Types::Float);
  const Standardized unit = divide_by_rms(op.b, x, read_trailing_axes(op, x), read_epsilon(op));
  // The scale decides the result's type.
  const ValueId y = converted(op.b, unit.result, op.b.type(op.input(1, Types::Float)).element);
  return std::vector{with_parameter(op, y, Op::Mul, 1),
                     converted(op.b, unit.inverse_deviation, stash_type)};
}

Results instance_normalization(OpContext& op) {
  const ValueId x = op.image(0, Types::Float);
  const Axes pixels = axes_between(kFirstSpatialAxis, op.b.type(x).rank());
  return scale_and_shift_channels(op, standardize(op.b, x, pixels, read_epsilon(op)).result);
}

Results group_normalization(OpContext& op) {
  OpBuilder& b = op.b;
  read_stash_type(op);
  const ValueId x = op.image(0, Types::Float);
  const Shape shape = b.shape(x);
  const ValueId unit = standardize_groups(op, x, op.attribute<int64_t>("num_groups"));
  // Before opset 21, the scale and the bias have one entry for each group.
  if (op.opset() < 21) return b.reshape(scale_and_shift_channels(op, unit), shape);
  return scale_and_shift_channels(op, b.reshape(unit, shape));
}

Results mean_variance_normalization(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Float);
  const int rank = b.type(x).rank();
  const Integers given = op.optional_attribute<Integers>("axes").value_or(Integers{0, 2, 3});
  const Axes axes = given.empty() ? axes_between(0, rank) : resolve_axes(given, rank);
  const float epsilon = op.floating("epsilon", 1e-9F);
  const ValueId centred = binary(b, x, mean_of(b, x, {axes}), Op::Sub);
  return binary(b, centred, mean_of(b, centred, {axes}, square),
                [&](const Expr& element, const Expr& variance) {
                  return element / (sqrt(variance) + epsilon);
                });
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
  OpBuilder& b = op.b;
  const ValueId x = op.image(0, Types::Float);
  const auto size = op.attribute<int64_t>("size");
  require(size > 0 && size <= 1 << 20, "size must be a number of channels, but is {}", size);
  const auto neighbour = [&](Coordinates at, const Coordinates& over) {
    at[kChannelAxis] = at[kChannelAxis] + over[0] - (size - 1) / 2;
    return square(b.read(x, at));
  };
  const ValueId sums = b.reduce(Combiner::Sum, b.shape(x), {size}, neighbour);
  return binary(b, x, sums, [&](const Expr& element, const Expr& sum) {
    const double weight = op.floating("alpha", 1e-4F) / static_cast<double>(size);
    return element / pow(sum * weight + op.floating("bias", 1), op.floating("beta", 0.75F));
  });
}

/// Before opset 13, a softmax spans every axis from `axis` on.
Axes read_softmax_axes(OpContext& op, ValueId x) {
  const int rank = op.b.type(x).rank();
  const bool flattens = op.opset() < 13;
  const int axis = resolve_axis(op.integer("axis", flattens ? 1 : -1), rank);
  return axes_between(axis, flattens ? rank : axis + 1);
}

Results softmax(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  return softmax_of(op.b, x, read_softmax_axes(op, x));
}

Results log_softmax(OpContext& op) {
  const ValueId x = op.input(0, Types::Float);
  return log_softmax_of(op.b, x, read_softmax_axes(op, x));
}

Results hardmax(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId x = op.input(0, Types::Float);
  const Axes axes = read_softmax_axes(op, x);
  const TensorType type = b.type(x);
  const std::span extents(type.shape);
  const Shape rows = {element_count(extents.first(axes[0])),
                      element_count(extents.subspan(axes[0], axes.size())),
                      element_count(extents.subspan(axes.back() + 1))};
  const ValueId indices = index_of_extreme(b, Combiner::Max, b.reshape(x, rows), 1);
  const ValueId marks = b.map(rows, [&](const Coordinates& at) {
    const Expr index = b.read(indices, {at[0], 0, at[2]});
    return cast(equal(index, number_of(at[1], ElementType::Int64)), type.element);
  });
  return b.reshape(marks, type.shape);
}

}  // namespace

Standardized divide_by_rms(OpBuilder& b, ValueId x, const Axes& axes, float epsilon) {
  const ValueId inverse = unary(b, mean_of(b, x, {axes}, square),
                                [&](const Expr& mean) { return 1 / sqrt(mean + epsilon); });
  return {binary(b, x, inverse, Op::Mul),
          filled(b, b.shape(inverse), literal(b.type(x).element, 0)), inverse};
}

Standardized standardize(OpBuilder& b, ValueId x, const Axes& axes, float epsilon) {
  const ValueId mean = mean_of(b, x, {axes});
  const Standardized unit = divide_by_rms(b, binary(b, x, mean, Op::Sub), axes, epsilon);
  return {unit.result, mean, unit.inverse_deviation};
}

ValueId standardize_groups(OpContext& op, ValueId image, int64_t groups) {
  OpBuilder& b = op.b;
  const Shape shape = b.shape(image);
  const Extent& channels = shape[kChannelAxis];
  b.require(groups > 0 ? is_equal(channels / groups * groups, channels) : 0,
            {"num_groups must divide the {} channels, but is {}", channels, groups});
  const Extent per_group =
      channels / groups * element_count(std::span(shape).subspan(kFirstSpatialAxis));
  return standardize(b, b.reshape(image, {shape[0], groups, per_group}), {2}, read_epsilon(op))
      .result;
}

ValueId scale_and_shift_channels(OpContext& op, ValueId x) {
  const ValueId scaled = binary(op.b, x, channel_input(op, 1, x, "scale"), Op::Mul);
  return binary(op.b, scaled, channel_input(op, 2, x, "bias"), Op::Add);
}

OperatorFamily norm_operators() {
  return {"Normalisation",
          {
              {"BatchNormalization", 1, batch_normalization, "Training mode only from opset 14"},
              {"GroupNormalization", 18, group_normalization},
              {"Hardmax", 1, hardmax},
              {"InstanceNormalization", 1, instance_normalization},
              // ONNX Runtime's optimiser writes this into models of any opset.
              {"LayerNormalization", 1, layer_normalization},
              {"LogSoftmax", 1, log_softmax},
              {"LpNormalization", 1, lp_normalization},
              {"LRN", 1, local_response_normalization},
              {"MeanVarianceNormalization", 9, mean_variance_normalization},
              {"RMSNormalization", 23, rms_normalization},
              // This is ONNX Runtime's name for RMSNormalization.
              {"SimplifiedLayerNormalization", 1, rms_normalization},
              {"Softmax", 1, softmax},
          }};
}

}  // namespace onnxc

// Source positions are computed in float32, as PyTorch computes them: at a tie, a wider type would
// pick another pixel.

#include <algorithm>
#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/interpolation.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

constexpr std::string_view kCropping = "tf_crop_and_resize";

struct ResizedAxis {
  int axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  float scale = 1;  ///< The scale is the model's, so `from * scale` need not be whole.
  /// `start` and `end` bound the cropped region, as fractions of the axis.
  Expr start = literal(ElementType::Float32, 0);
  Expr end = literal(ElementType::Float32, 1);
};

/// Sampling holds ONNX's attributes for mapping and rounding positions. The defaults are the
/// behaviour before opset 11.
struct Sampling {
  std::string_view mode = "nearest";
  std::string_view transformation = "asymmetric";
  std::string_view rounding = "legacy";
  float cubic_slope = 0;
  bool antialiases = false;
  bool excludes_outside = false;  ///< If this is false, the edge pixels repeat.
};

/// Returns the position among the input's pixels that the output at `index` samples.
Expr source_position(const Expr& index, const ResizedAxis& axis, std::string_view transformation) {
  const Expr x = number_of(index, ElementType::Float32);
  const int64_t steps = std::max<int64_t>(axis.to - 1, 1);
  if (transformation == "asymmetric") return x / axis.scale;
  if (transformation == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
  if (transformation == "align_corners") return x * (axis.from - 1) / steps;
  if (transformation == kCropping) {
    if (axis.to == 1) return (axis.start + axis.end) * 0.5 * (axis.from - 1);
    return axis.start * (axis.from - 1) + x * (axis.end - axis.start) * (axis.from - 1) / steps;
  }
  if (transformation == "pytorch_half_pixel" && axis.to == 1) return literal(x.element(), 0);
  Expr centred = (x + 0.5) / axis.scale - 0.5;
  if (transformation != "half_pixel_symmetric") return centred;
  return centred + (static_cast<double>(axis.from) - static_cast<double>(axis.to) / axis.scale) / 2;
}

Expr nearest_source(const Expr& index, const ResizedAxis& axis, const Sampling& sampling) {
  std::string_view rounding = sampling.rounding;
  if (rounding == "legacy") rounding = axis.scale < 1 ? "ceil" : "floor";
  // The usual upsampling by a whole factor needs no floating point.
  if (sampling.transformation == "asymmetric" && rounding == "floor" &&
      axis.scale == std::floor(axis.scale) && axis.to % axis.from == 0 && axis.to > 0)
    return index / (axis.to / axis.from);

  const Expr x = source_position(index, axis, sampling.transformation);
  const auto pixel = [&](const Expr& whole) { return clamp(pixel_at(whole), 0, axis.from - 1); };
  if (rounding == "floor") return pixel(floor(x));
  if (rounding == "ceil") return pixel(ceil(x));
  return pixel(rounding == "round_prefer_floor" ? ceil(x - 0.5) : floor(x + 0.5));
}

ValueId resize_nearest(FixedBuilder& b, ValueId x, const std::vector<ResizedAxis>& axes,
                       const Sampling& sampling) {
  FixedShape shape = b.shape(x);
  for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
  return b.map(shape, [&](Coordinates at) {
    for (const ResizedAxis& axis : axes)
      at[axis.axis] = nearest_source(at[axis.axis], axis, sampling);
    return b.read(x, at);
  });
}

/// Reads `x` at `at`, but at `index` along the resized axis. Edge pixels repeat beyond its ends.
Expr edge_padded(const FixedBuilder& b, ValueId x, Coordinates at, const ResizedAxis& axis,
                 const Expr& index) {
  at[axis.axis] = clamp(index, 0, axis.from - 1);
  return b.read(x, at);
}

ValueId interpolate(FixedBuilder& b, ValueId x, const ResizedAxis& axis, const Sampling& sampling) {
  FixedShape shape = b.shape(x);
  shape[axis.axis] = axis.to;
  const auto taps_at = [&](const Expr& position) {
    return sampling.mode == "cubic" ? cubic_taps(position, sampling.cubic_slope)
                                    : linear_taps(clamp(position, 0, axis.from - 1));
  };
  return b.map(shape, [&](const Coordinates& at) {
    return interpolated(
        {source_position(at[axis.axis], axis, sampling.transformation)}, taps_at,
        [&](const Coordinates& source) { return edge_padded(b, x, at, axis, source[0]); });
  });
}

/// Interpolates with a table of weights that is scaled to sum to 1. To antialias, the kernel is
/// stretched to the width of an output pixel.
ValueId filter(FixedBuilder& b, ValueId x, const ResizedAxis& axis, const Sampling& sampling) {
  const bool is_cubic = sampling.mode == "cubic";
  const float squeeze = sampling.antialiases ? std::min(axis.scale, 1.0F) : 1;
  const auto radius = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / squeeze));
  const auto position = [&](const Expr& index) {
    return source_position(index, axis, sampling.transformation);
  };
  const auto source = [&](const Expr& index, const Expr& tap) {
    return pixel_at(floor(position(index))) + tap + (1 - radius);
  };

  const ValueId raw = b.map({axis.to, 2 * radius}, [&](const Coordinates& at) {
    const Expr pixel = source(at[0], at[1]);
    const Expr distance = (number_of(pixel, ElementType::Float32) - position(at[0])) * squeeze;
    const Expr weight =
        is_cubic ? cubic_weight(distance, sampling.cubic_slope) : max(1 - abs(distance), 0);
    if (!sampling.excludes_outside) return Expr(weight);
    return select((pixel >= 0) & (pixel < axis.from), weight, 0);
  });
  const ValueId weights = binary(b, raw, reduced(b, Combiner::Sum, raw, {{1}}), Op::Div);

  FixedShape shape = b.shape(x);
  shape[axis.axis] = axis.to;
  return b.reduce(Combiner::Sum, shape, {2 * radius},
                  [&](const Coordinates& at, const Coordinates& tap) {
                    const Expr pixel = edge_padded(b, x, at, axis, source(at[axis.axis], tap[0]));
                    return pixel * cast(b.read(weights, {at[axis.axis], tap[0]}), pixel.element());
                  });
}

/// Integers are interpolated as floats, and rounded once at the end.
ValueId resize_smoothly(FixedBuilder& b, ValueId x, const std::vector<ResizedAxis>& axes,
                        const Sampling& sampling) {
  const ElementType type = b.type(x).element;
  require(type != ElementType::Bool, "booleans cannot be interpolated");
  if (!is_float(type))
    x = converted(b, x, byte_size(type) > 2 ? ElementType::Float64 : ElementType::Float32);
  for (const ResizedAxis& axis : axes) {
    const bool needs_table = (sampling.antialiases && axis.scale < 1) ||
                             (sampling.excludes_outside && sampling.mode == "cubic");
    x = needs_table ? filter(b, x, axis, sampling) : interpolate(b, x, axis, sampling);
  }
  if (is_float(type)) return x;
  return unary(b, x, [&](const Expr& floating) { return cast(round(floating), type); });
}

ValueId resample(FixedBuilder& b, ValueId x, std::vector<ResizedAxis> axes,
                 const Sampling& sampling) {
  std::erase_if(axes, [&](const ResizedAxis& axis) {
    const ResizedAxis whole;
    return axis.from == axis.to && axis.scale == 1 && axis.start == whole.start &&
           axis.end == whole.end;
  });
  bool is_empty = false;
  for (const ResizedAxis& axis : axes) {
    require(axis.from > 0, "axis {} is empty, so it cannot be resized", axis.axis);
    is_empty |= axis.to <= 0;
  }
  if (axes.empty()) return x;
  if (sampling.mode == "nearest" || is_empty) return resize_nearest(b, x, axes, sampling);
  return resize_smoothly(b, x, axes, sampling);
}

std::vector<ResizedAxis> by_scales(const FixedShape& shape, const Axes& axes,
                                   const std::vector<float>& scales) {
  require(scales.size() == axes.size(), "there are {} scales for {} axes", scales.size(),
          axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t from = shape[axes[i]];
    const float extent = static_cast<float>(from) * scales[i];
    require(scales[i] > 0 && extent <= kMaxElements, "{} elements cannot be scaled by {}", from,
            scales[i]);
    const int64_t to = scales[i] == 1 ? from : static_cast<int64_t>(extent);
    resized.push_back({axes[i], from, to, scales[i]});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(const FixedShape& shape, const Axes& axes,
                                  const Integers& sizes) {
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t from = shape[axes[i]];
    const float scale = from == 0 ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(from);
    resized.push_back({axes[i], from, sizes[i], scale});
  }
  return resized;
}

/// Gives all axes the smallest or the largest of their scales.
void keep_aspect_ratio(std::vector<ResizedAxis>& axes, bool smallest) {
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  const float scale = smallest ? least.scale : most.scale;
  for (ResizedAxis& axis : axes) {
    const float extent = static_cast<float>(axis.from) * scale;
    require(0 <= extent && extent <= kMaxElements, "{} elements cannot be scaled by {}", axis.from,
            scale);
    axis = {axis.axis, axis.from, std::llround(extent), scale};
  }
}

std::vector<float> known_scales(OpContext& op, int position) {
  const Tensor tensor = op.known_input(position, Types::Float);
  std::vector<float> scales(tensor.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i)
    scales[i] = static_cast<float>(tensor.float_at(i));
  return scales;
}

std::vector<float> read_upsampling_scales(OpContext& op) {
  if (op.opset() >= 9) return known_scales(op, 1);
  if (op.opset() >= 7) return op.attribute<std::vector<float>>("scales");
  return {1, 1, op.attribute<float>("height_scale"), op.attribute<float>("width_scale")};
}

/// Lowers Upsample, and also Resize in opset 10, which has the same meaning.
Results upsample(OpContext& op) {
  const ValueId x = op.input(0);
  const FixedShape shape = op.b.shape(x);
  const Axes axes = axes_between(0, std::ssize(shape));
  return resample(op.b, x, by_scales(shape, axes, read_upsampling_scales(op)),
                  {op.choice("mode", {"nearest", op.opset() < 7 ? "bilinear" : "linear"})});
}

Sampling read_sampling(OpContext& op) {
  return {op.choice("mode", {"nearest", "linear", "cubic"}),
          op.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", kCropping}),
          op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          op.floating("cubic_coeff_a", -0.75F),
          op.flag("antialias"),
          op.flag("exclude_outside")};
}

/// Resizes the region that input 1 gives. Outputs that lie outside `x` get `outside`.
ValueId crop_and_resize(OpContext& op, ValueId x, std::vector<ResizedAxis> axes,
                        const Sampling& sampling, float outside) {
  FixedBuilder& b = op.b;
  const ValueId region = op.input(1, Types::Float);
  const int64_t count = std::ssize(axes);
  require(b.shape(region) == FixedShape{2 * count}, "roi must have two entries for each of {} axes",
          count);
  const std::optional<Tensor> known = op.if_known(region);
  const auto entry = [&](int64_t i) {
    return known ? literal(ElementType::Float32, known->float_at(i))
                 : cast(b.read(region, {i}), ElementType::Float32);
  };
  for (int64_t i = 0; i < count; ++i) {
    axes[i].start = entry(i);
    axes[i].end = entry(count + i);
  }
  const ValueId resized = resample(b, x, axes, sampling);
  return b.map(b.shape(resized), [&](const Coordinates& at) {
    Expr is_within = boolean(true);
    for (const ResizedAxis& axis : axes) {
      const Expr position = source_position(at[axis.axis], axis, kCropping);
      is_within = is_within & (position >= 0) & (position <= axis.from - 1);
    }
    return select(is_within, b.read(resized, at),
                  cast(literal(ElementType::Float32, outside), b.type(x).element));
  });
}

Results resize(OpContext& op) {
  if (op.opset() < 11) return upsample(op);
  const ValueId x = op.input(0);
  const FixedShape shape = op.b.shape(x);
  const Sampling sampling = read_sampling(op);
  const std::optional<Integers> given_axes = op.optional_attribute<Integers>("axes");
  const int rank = std::ssize(shape);
  const Axes axes = given_axes ? resolve_axes(*given_axes, rank) : axes_between(0, rank);
  // Exporters give either scales or sizes, and omit the other or leave it empty.
  const std::vector<float> scales = op.has_input(2) ? known_scales(op, 2) : std::vector<float>();
  const Integers sizes = op.has_input(3) ? op.known_integers(3) : Integers();
  require(scales.empty() != sizes.empty(), "exactly one of scales and sizes must be given");
  std::vector<ResizedAxis> resized =
      sizes.empty() ? by_scales(shape, axes, scales) : by_sizes(shape, axes, sizes);
  const auto policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty()) keep_aspect_ratio(resized, policy == "not_larger");

  const float outside = op.floating("extrapolation_value", 0);
  if (sampling.transformation == kCropping)
    return crop_and_resize(op, x, resized, sampling, outside);
  op.ignore_input(1);
  return resample(op.b, x, resized, sampling);
}

}  // namespace

OperatorFamily resize_operators() {
  return {"Resizing",
          {
              {"Resize", 10, resize},
              {"Upsample", 1, upsample},
          }};
}

}  // namespace onnxc

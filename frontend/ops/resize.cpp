// Source positions are computed in float32, as PyTorch computes them: at a tie, a wider type would
// pick another pixel.

#include <cmath>

#include "frontend/ops/formulas.h"

namespace onnxc {
namespace {

struct ResizedAxis {
  int axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  float scale = 1;       ///< As the model gives it, so `from * scale` need not be whole.
  bool is_exact = true;  ///< Whether it is whole.
};

/// ONNX's names for how positions map and round. The defaults are those before opset 11.
struct Sampling {
  bool is_linear = false;
  std::string_view transformation = "asymmetric";
  std::string_view rounding = "legacy";
};

/// Where the output at `index` lies among the input's pixels.
Expr source_position(const Expr& index, const ResizedAxis& axis, std::string_view transformation) {
  const Expr x = number_of(index, ElementType::Float32);
  if (transformation == "asymmetric") return x / axis.scale;
  if (transformation == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
  if (transformation == "align_corners") {
    // PyTorch aligns with the output's last pixel, and ONNX's reference with a fractional one.
    if (!axis.is_exact)
      throw Unsupported(
          "align_corners is ambiguous where {} pixels times the scale {} is not a "
          "whole number (give sizes instead of scales)",
          axis.from, axis.scale);
    return x * (axis.from - 1) / std::max<int64_t>(axis.to - 1, 1);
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
  const auto pixel = [&](const Expr& whole) {
    return clamp(cast(whole, ElementType::Index), 0, axis.from - 1);
  };
  if (rounding == "floor") return pixel(floor(x));
  if (rounding == "ceil") return pixel(ceil(x));
  return pixel(rounding == "round_prefer_floor" ? ceil(x - 0.5) : floor(x + 0.5));
}

ValueId resize_nearest(GraphBuilder& b, ValueId x, const std::vector<ResizedAxis>& axes,
                       const Sampling& sampling) {
  Shape shape = b.shape(x);
  for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
  return b.map(shape, [&](Coordinates at) {
    for (const ResizedAxis& axis : axes)
      at[axis.axis] = nearest_source(at[axis.axis], axis, sampling);
    return b.read(x, at);
  });
}

ValueId interpolate(GraphBuilder& b, ValueId x, const ResizedAxis& axis, const Sampling& sampling) {
  Shape shape = b.shape(x);
  shape[axis.axis] = axis.to;
  return b.map(shape, [&](Coordinates at) {
    const Expr position =
        clamp(source_position(at[axis.axis], axis, sampling.transformation), 0, axis.from - 1);
    const Expr left = cast(floor(position), ElementType::Index);
    const auto pixel = [&](const Expr& index) {
      at[axis.axis] = clamp(index, 0, axis.from - 1);
      return b.read(x, at);
    };
    const Expr weight = cast(position - floor(position), b.type(x).element);
    return pixel(left) * (1 - weight) + pixel(left + 1) * weight;
  });
}

ValueId resample(GraphBuilder& b, ValueId x, std::vector<ResizedAxis> axes,
                 const Sampling& sampling) {
  std::erase_if(axes,
                [](const ResizedAxis& axis) { return axis.from == axis.to && axis.scale == 1; });
  for (const ResizedAxis& axis : axes)
    require(axis.from > 0, "axis {} is empty, so it cannot be resized", axis.axis);
  if (axes.empty()) return x;
  if (!sampling.is_linear) return resize_nearest(b, x, axes, sampling);
  if (!is_float(b.type(x).element))
    throw Unsupported("linear interpolation of integers is not supported");
  for (const ResizedAxis& axis : axes) x = interpolate(b, x, axis, sampling);
  return x;
}

std::vector<ResizedAxis> by_scales(const Shape& shape, const Axes& axes,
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
    resized.push_back({axes[i], from, to, scales[i], extent == std::floor(extent)});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(const Shape& shape, const Axes& axes, const Integers& sizes) {
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t from = shape[axes[i]];
    const float scale = from == 0 ? 1 : static_cast<float>(sizes[i]) / static_cast<float>(from);
    resized.push_back({axes[i], from, sizes[i], scale});
  }
  return resized;
}

std::vector<float> known_scales(OpContext& op, int position) {
  const Tensor tensor = op.known_input(position, Types::Float);
  std::vector<float> scales(tensor.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i)
    scales[i] = static_cast<float>(tensor.real_at(i));
  return scales;
}

bool is_linear(OpContext& op) { return op.choice("mode", {"nearest", "linear"}) == "linear"; }

/// Also Resize in opset 10.
Results upsample(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  const std::vector<float> scales =
      op.opset() < 9 ? op.attribute<std::vector<float>>("scales") : known_scales(op, 1);
  return resample(op.b, x, by_scales(shape, axes_between(0, std::ssize(shape)), scales),
                  {is_linear(op)});
}

Sampling read_sampling(OpContext& op) {
  // The region and these concern cubic filters and cropping, which are refused below.
  op.ignore_input(1);
  for (const char* name : {"cubic_coeff_a", "exclude_outside", "extrapolation_value"})
    op.ignore_attribute(name);
  if (op.flag("antialias")) throw Unsupported("antialias is not supported");
  op.choice("keep_aspect_ratio_policy", {"stretch"});
  return {is_linear(op),
          op.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn"}),
          op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})};
}

Results resize(OpContext& op) {
  if (op.opset() < 11) return upsample(op);
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  const Sampling sampling = read_sampling(op);
  const std::optional<Integers> given_axes = op.optional_attribute<Integers>("axes");
  const int rank = std::ssize(shape);
  const Axes axes = given_axes ? resolve_axes(*given_axes, rank) : axes_between(0, rank);
  // Exporters omit the one that they do not use, or leave it empty.
  const std::vector<float> scales = op.has_input(2) ? known_scales(op, 2) : std::vector<float>();
  const Integers sizes = op.has_input(3) ? op.known_integers(3) : Integers();
  require(scales.empty() != sizes.empty(), "exactly one of scales and sizes must be given");
  return resample(op.b, x,
                  sizes.empty() ? by_scales(shape, axes, scales) : by_sizes(shape, axes, sizes),
                  sampling);
}

}  // namespace

OperatorFamily resize_operators() {
  return {
      "Resizing",
      {
          {"Resize", 10, resize,
           "`nearest`, and `linear` for floating point; no `antialias`, `tf_crop_and_resize` or "
           "`keep_aspect_ratio_policy`; `align_corners` only where the scaled extent is whole"},
          {"Upsample", 7, upsample, "`linear` only for floating point"},
      }};
}

}  // namespace onnxc

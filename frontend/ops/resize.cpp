// Source positions are computed in float32, as PyTorch computes them: at a tie, a wider type would
// pick another pixel.

#include <algorithm>
#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/interpolation.h"
#include "frontend/ops/reducing.h"
#include "frontend/size_formulas.h"

namespace onnxc {
namespace {

constexpr std::string_view kCropping = "tf_crop_and_resize";

Expr as_float(const Term& number) {
  const Expr formula = cast(number.to_expr(ElementType::Float32), ElementType::Float32);
  const std::optional<Scalar> constant = constant_of(formula);
  return constant ? literal(ElementType::Float32, *constant) : formula;
}

struct ResizedAxis {
  int axis = 0;
  Extent from = 0;
  Extent to = 0;
  /// The scale is the model's, so `from * scale` need not be whole. It may depend on sizes or data.
  Expr scale = as_float(1);
  /// `start` and `end` bound the cropped region, as fractions of the axis.
  Expr start = as_float(0);
  Expr end = as_float(1);

  std::optional<double> known_scale() const {
    return scale.constant() ? std::optional(scale.constant()->floating()) : std::nullopt;
  }
  Expr shrinks() const { return known_scale() ? boolean(*known_scale() < 1) : scale < 1; }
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
  const Extent steps = max(axis.to - 1, 1);
  const Expr is_single = equal(axis.to, 1);
  if (transformation == "asymmetric") return x / axis.scale;
  if (transformation == "tf_half_pixel_for_nn") return (x + 0.5) / axis.scale;
  if (transformation == "align_corners") return x * (axis.from - 1) / steps;
  if (transformation == kCropping)
    return select(
        is_single, (axis.start + axis.end) * 0.5 * (axis.from - 1),
        axis.start * (axis.from - 1) + x * (axis.end - axis.start) * (axis.from - 1) / steps);
  Expr centred = (x + 0.5) / axis.scale - 0.5;
  if (transformation == "pytorch_half_pixel") return select(is_single, 0, centred);
  if (transformation != "half_pixel_symmetric") return centred;
  // A constant offset is computed in double. A kernel has no doubles on some targets.
  const bool is_constant = axis.known_scale() && axis.from.is_fixed() && axis.to.is_fixed();
  const ElementType type = is_constant ? ElementType::Float64 : ElementType::Float32;
  return centred + as_float((literal(type, axis.from) - axis.to / cast(axis.scale, type)) / 2);
}

Expr nearest_source(const Expr& index, const ResizedAxis& axis, const Sampling& sampling) {
  const std::string_view rounding = sampling.rounding;
  // The usual upsampling by a whole factor needs no floating point.
  const double scale = axis.known_scale().value_or(0);
  const std::optional<Extent> factor = exact_quotient(axis.to, axis.from);
  if (sampling.transformation == "asymmetric" && (rounding == "floor" || rounding == "legacy") &&
      scale >= 1 && scale == std::floor(scale) && factor && always_at_most(1, *factor))
    return index / *factor;

  const Expr x = source_position(index, axis, sampling.transformation);
  const auto pixel = [&](const Expr& whole) { return clamp(pixel_at(whole), 0, axis.from - 1); };
  if (rounding == "legacy") return pixel(select(axis.shrinks(), ceil(x), floor(x)));
  if (rounding == "floor") return pixel(floor(x));
  if (rounding == "ceil") return pixel(ceil(x));
  return pixel(rounding == "round_prefer_floor" ? ceil(x - 0.5) : floor(x + 0.5));
}

ValueId resize_nearest(OpBuilder& b, ValueId x, const std::vector<ResizedAxis>& axes,
                       const Sampling& sampling) {
  Shape shape = b.shape(x);
  for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
  return b.map(shape, [&](Coordinates at) {
    for (const ResizedAxis& axis : axes)
      at[axis.axis] = nearest_source(at[axis.axis], axis, sampling);
    return b.read(x, at);
  });
}

/// Reads `x` at `at`, but at `index` along the resized axis. Edge pixels repeat beyond its ends.
Expr edge_padded(const OpBuilder& b, ValueId x, Coordinates at, const ResizedAxis& axis,
                 const Expr& index) {
  at[axis.axis] = clamp(index, 0, axis.from - 1);
  return b.read(x, at);
}

ValueId interpolate(OpBuilder& b, ValueId x, const ResizedAxis& axis, const Sampling& sampling) {
  Shape shape = b.shape(x);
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
ValueId filter(OpBuilder& b, ValueId x, const ResizedAxis& axis, const Sampling& sampling) {
  const bool is_cubic = sampling.mode == "cubic";
  const Expr squeeze = as_float(sampling.antialiases ? min(axis.scale, 1) : as_float(1));
  const Extent radius =
      b.size_of(ceil((is_cubic ? 2 : 1) / squeeze), {"radius", {1, kLargestOpenExtent}, 2});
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

  Shape shape = b.shape(x);
  shape[axis.axis] = axis.to;
  return b.reduce(Combiner::Sum, shape, {2 * radius},
                  [&](const Coordinates& at, const Coordinates& tap) {
                    const Expr pixel = edge_padded(b, x, at, axis, source(at[axis.axis], tap[0]));
                    return pixel * cast(b.read(weights, {at[axis.axis], tap[0]}), pixel.element());
                  });
}

/// Integers are interpolated as floats, and rounded once at the end.
ValueId resize_smoothly(OpBuilder& b, ValueId x, const std::vector<ResizedAxis>& axes,
                        const Sampling& sampling) {
  const ElementType type = b.type(x).element;
  require(type != ElementType::Bool, "booleans cannot be interpolated");
  if (!is_float(type))
    x = converted(b, x, byte_size(type) > 2 ? ElementType::Float64 : ElementType::Float32);
  for (const ResizedAxis& axis : axes) {
    const bool needs_table = (sampling.antialiases && !axis.shrinks().is_integer(0)) ||
                             (sampling.excludes_outside && sampling.mode == "cubic");
    x = needs_table ? filter(b, x, axis, sampling) : interpolate(b, x, axis, sampling);
  }
  if (is_float(type)) return x;
  return unary(b, x, [&](const Expr& floating) { return cast(round(floating), type); });
}

ValueId resample(OpBuilder& b, ValueId x, std::vector<ResizedAxis> axes, const Sampling& sampling) {
  std::erase_if(axes, [&](const ResizedAxis& axis) {
    const ResizedAxis whole;
    return axis.from == axis.to && axis.scale == whole.scale && axis.start == whole.start &&
           axis.end == whole.end;
  });
  bool is_empty = false;
  for (const ResizedAxis& axis : axes) {
    const Extent needs_nothing = axis.from.is_open() ? is_equal(axis.to, 0) : 0;
    b.require(max(is_less(0, axis.from), needs_nothing),
              {"axis {} is empty, so it cannot be resized", axis.axis});
    is_empty |= axis.to == 0;
  }
  if (axes.empty()) return x;
  if (sampling.mode == "nearest" || is_empty) return resize_nearest(b, x, axes, sampling);
  return resize_smoothly(b, x, axes, sampling);
}

/// Returns the extent that a float gives, rounded down.
Extent scaled_extent(OpBuilder& b, const ResizedAxis& axis, const Expr& extent) {
  const double scale = axis.known_scale().value_or(1);
  const double usable_scale = scale > 0 ? std::min(scale, 64.0) : 0;  // It may be NaN.
  const Extent to = b.size_of(
      select(axis.scale > 0, cast(extent, ElementType::Int64), -1),
      {.role = fmt::format("extent{}", axis.axis),
       .typical = static_cast<int64_t>(usable_scale * static_cast<double>(axis.from.typical()))});
  require(to.is_open() || (0 <= to.fixed() && to.fixed() <= kMaxElements),
          "{} elements cannot be scaled by {}", axis.from, scale);
  return b.valid({to})[0];
}

std::vector<ResizedAxis> by_scales(OpBuilder& b, const Shape& shape, const Axes& axes,
                                   const Elements& scales) {
  require(scales.size() == axes.size(), "there are {} scales for {} axes", scales.size(),
          axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Extent& from = shape[axes[i]];
    ResizedAxis& axis = resized.emplace_back(ResizedAxis{axes[i], from, from, as_float(scales[i])});
    if (axis.known_scale() != 1) axis.to = scaled_extent(b, axis, from * axis.scale);
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(const Shape& shape, const Axes& axes, const Shape& sizes) {
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Extent& from = shape[axes[i]];
    const std::optional<Extent> factor = from == 0 ? 1 : exact_quotient(sizes[i], from);
    resized.push_back({axes[i], from, sizes[i],
                       factor ? as_float(*factor) : as_float(as_float(sizes[i]) / from)});
  }
  return resized;
}

/// Gives all axes the smallest or the largest of their scales.
void keep_aspect_ratio(OpBuilder& b, std::vector<ResizedAxis>& axes, bool smallest) {
  Expr scale = axes.front().scale;
  for (const ResizedAxis& axis : axes)
    scale = as_float(smallest ? min(scale, axis.scale) : max(scale, axis.scale));
  for (ResizedAxis& axis : axes) {
    axis.scale = scale;
    axis.to = scaled_extent(b, axis, axis.from * scale + 0.5);
  }
}

Elements read_upsampling_scales(OpContext& op) {
  if (op.opset() >= 9) return op.entries(1, Types::Float);
  const std::vector<float> given =
      op.opset() >= 7 ? op.attribute<std::vector<float>>("scales")
                      : std::vector<float>{1, 1, op.attribute<float>("height_scale"),
                                           op.attribute<float>("width_scale")};
  Elements scales;
  for (const float scale : given) scales.push_back(as_float(scale));
  return scales;
}

/// Lowers Upsample, and also Resize in opset 10, which has the same meaning.
Results upsample(OpContext& op) {
  const ValueId x = op.input(0);
  const Shape shape = op.b.shape(x);
  const Axes axes = axes_between(0, std::ssize(shape));
  return resample(op.b, x, by_scales(op.b, shape, axes, read_upsampling_scales(op)),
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
  OpBuilder& b = op.b;
  const Elements region = op.entries(1, Types::Float);
  const size_t count = axes.size();
  require(region.size() == 2 * count, "roi must have two entries for each of {} axes", count);
  for (size_t i = 0; i < count; ++i) {
    axes[i].start = as_float(region[i]);
    axes[i].end = as_float(region[count + i]);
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
  const Shape shape = op.b.shape(x);
  const Sampling sampling = read_sampling(op);
  const std::optional<Integers> given_axes = op.optional_attribute<Integers>("axes");
  const int rank = std::ssize(shape);
  const Axes axes = given_axes ? resolve_axes(*given_axes, rank) : axes_between(0, rank);
  // Exporters give either scales or sizes, and omit the other or leave it empty.
  const Elements scales = op.has_input(2) ? op.entries(2, Types::Float) : Elements();
  const Shape sizes = op.has_input(3) ? op.extents(3) : Shape();
  require(scales.empty() != sizes.empty(), "exactly one of scales and sizes must be given");
  std::vector<ResizedAxis> resized =
      sizes.empty() ? by_scales(op.b, shape, axes, scales) : by_sizes(shape, axes, sizes);
  const auto policy =
      op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy != "stretch" && !sizes.empty())
    keep_aspect_ratio(op.b, resized, policy == "not_larger");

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

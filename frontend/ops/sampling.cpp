// The operators in this file sample an image at positions that a tensor holds.

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/interpolation.h"

namespace onnxc {
namespace {

/// Maps an `index` that may lie outside the axis to the pixel that the padding mode reads.
Expr padded_index(const Expr& index, int64_t extent, std::string_view padding,
                  bool aligns_corners) {
  if (padding == "zeros") return index;
  if (padding == "border" || extent == 1) return clamp(index, 0, extent - 1);
  // Reflection is about the outer pixels' centres if corners are aligned, and else about their
  // edges.
  const int64_t period = aligns_corners ? 2 * (extent - 1) : 2 * extent;
  const int64_t gap = aligns_corners ? 0 : 1;
  const Expr folded = max(max(index, -gap - index), 0) % period;
  return min(folded, period - gap - folded);
}

Results grid_sample(OpContext& op) {
  constexpr size_t kMostAxes = 4;  // A cubic sample reads 4^axes pixels.
  FixedBuilder& b = op.b;
  const ValueId image = op.image(0, Types::Any);
  const ValueId grid = op.input(1, Types::Float);
  const FixedType type = b.type(image);
  const FixedShape extents(type.shape.begin() + kFirstSpatialAxis, type.shape.end());
  FixedShape shape = b.shape(grid);
  require(!extents.empty() && element_count(extents) > 0, "the image has no pixels");
  if (extents.size() > kMostAxes)
    throw Unsupported("at most {} spatial axes are supported", kMostAxes);
  require(shape.size() == type.shape.size() && shape[0] == type.shape[0] &&
              shape.back() == std::ssize(extents),
          "the grid must have the image's batch and rank, and {} coordinates for each point",
          extents.size());
  shape.pop_back();
  shape.insert(shape.begin() + kChannelAxis, type.shape[kChannelAxis]);
  const std::string_view mode =
      op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns_corners = op.flag("align_corners");

  return b.map(shape, [&](const Coordinates& at) {
    const Coordinates point = joined({at[0]}, {at.begin() + kFirstSpatialAxis, at.end()});
    Elements position;
    Coordinates nearest;
    for (size_t i = 0; i < extents.size(); ++i) {  // A grid point lists the innermost axis first.
      const Expr share = as_position(b.read(grid, joined(point, {extents.size() - 1 - i}))) + 1;
      position.push_back(aligns_corners ? share / 2 * (extents[i] - 1)
                                        : (share * extents[i] - 1) / 2);
      nearest.push_back(pixel_at(round(position[i])));
    }
    const auto pixel = [&](Coordinates source) {
      for (size_t i = 0; i < extents.size(); ++i)
        source[i] = padded_index(source[i], extents[i], padding, aligns_corners);
      return b.read(image, joined({at[0], at[1]}, source));
    };
    if (mode == "nearest") return pixel(nearest);
    const auto taps_at = [&](const Expr& x) {
      return mode.ends_with("cubic") ? cubic_taps(x, -0.75F) : linear_taps(x);
    };
    return cast(interpolated(position, taps_at,
                             [&](const Coordinates& source) {
                               return is_float(type.element) ? pixel(source)
                                                             : as_position(pixel(source));
                             }),
                type.element);
  });
}

Results affine_grid(OpContext& op) {
  FixedBuilder& b = op.b;
  const ValueId theta = op.input(0, Types::Float);
  const FixedShape image = op.known_integers(1);
  const int64_t axes = std::ssize(image) - kFirstSpatialAxis;
  require(axes > 0 && b.shape(theta) == FixedShape{image[0], axes, axes + 1},
          "theta must hold one matrix for each image of the size {}", to_string(image));
  const bool aligns_corners = op.flag("align_corners");
  FixedShape shape = image;
  shape.erase(shape.begin() + kChannelAxis);
  shape.push_back(axes);
  return b.map(shape, [&](const Coordinates& at) {
    Expr sum = b.read(theta, {at[0], at.back(), axes});
    // A grid point lists the innermost axis first.
    for (int64_t column = 0; column < axes; ++column) {
      const int64_t extent = shape[axes - column];
      const Expr twice_centred = number_of(2 * at[axes - column] - (extent - 1), sum.element());
      const Expr x = twice_centred / std::max<int64_t>(aligns_corners ? extent - 1 : extent, 1);
      sum = sum + b.read(theta, {at[0], at.back(), column}) * x;
    }
    return sum;
  });
}

}  // namespace

OperatorFamily sampling_operators() {
  return {"Sampling",
          {
              {"AffineGrid", 20, affine_grid},
              {"GridSample", 16, grid_sample, "1 to 4 spatial axes"},
          }};
}

}  // namespace onnxc

// The operators in this file sample an image at positions that a tensor holds.

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/interpolation.h"

namespace onnxc {
namespace {

/// Maps an `index` that may lie outside the axis to the pixel that the padding mode reads.
Expr padded_index(const Expr& index, const Extent& extent, std::string_view padding,
                  bool aligns_corners) {
  if (padding == "zeros") return index;
  if (padding == "border" || extent == 1) return clamp(index, 0, extent - 1);
  // Reflection is about the outer pixels' centres if corners are aligned, and else about their
  // edges.
  const Extent period = aligns_corners ? max(2 * (extent - 1), 1) : 2 * extent;
  const int64_t gap = aligns_corners ? 0 : 1;
  const Expr folded = max(max(index, -gap - index), 0) % period;
  return min(folded, period - gap - folded);
}

Results grid_sample(OpContext& op) {
  constexpr size_t kMostAxes = 4;  // A cubic sample reads 4^axes pixels.
  OpBuilder& b = op.b;
  const ValueId image = op.image(0, Types::Any);
  ValueId grid = op.input(1, Types::Float);
  const TensorType type = b.type(image);
  const Shape extents(type.shape.begin() + kFirstSpatialAxis, type.shape.end());
  Shape shape = b.shape(grid);
  require(!extents.empty(), "the image has no pixels");
  for (const Extent& extent : extents) b.require(is_less(0, extent), {"the image has no pixels"});
  if (extents.size() > kMostAxes)
    throw Unsupported("at most {} spatial axes are supported", kMostAxes);
  const Message mismatch(
      "the grid must have the image's batch and rank, and {} coordinates for each point",
      extents.size());
  b.require(shape.size() == type.shape.size() ? 1 : 0, mismatch);
  shape.front() = type.shape[0];
  shape.back() = extents.size();
  grid = b.conform(grid, shape, mismatch);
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
  OpBuilder& b = op.b;
  const Shape image = op.extents(1);
  const int64_t axes = std::ssize(image) - kFirstSpatialAxis;
  const Message mismatch("theta must hold one matrix for each image of the size {}", image);
  b.require(axes > 0 ? 1 : 0, mismatch);
  const ValueId theta = b.conform(op.input(0, Types::Float), {image[0], axes, axes + 1}, mismatch);
  const bool aligns_corners = op.flag("align_corners");
  Shape shape = image;
  shape.erase(shape.begin() + kChannelAxis);
  shape.push_back(axes);
  // A grid point lists the innermost axis first. Each position is repeated for all of a point's
  // coordinates, so that a row of the grid reads its table in order.
  std::vector<ValueId> positions;
  for (int64_t column = 0; column < axes; ++column) {
    const Extent& extent = shape[axes - column];
    positions.push_back(b.map({extent, axes}, [&](const Coordinates& at) {
      const Expr twice_centred =
          number_of(2 * at[0] - (extent - 1), computed_type(b.type(theta).element));
      return divided_by_count(twice_centred, max(aligns_corners ? extent - 1 : extent, 1));
    }));
  }
  return b.map(shape, [&](const Coordinates& at) {
    Expr sum = b.read(theta, {at[0], at.back(), axes});
    for (int64_t column = 0; column < axes; ++column)
      sum =
          sum + b.read(theta, {at[0], at.back(), column}) *
                    cast(b.read(positions[column], {at[axes - column], at.back()}), sum.element());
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

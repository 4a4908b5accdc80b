#include <algorithm>

#include "frontend/checked.h"
#include "frontend/ops/formulas.h"
#include "frontend/windows.h"

namespace onnxc {
namespace {

/// The weights' spatial extents, which kernel_shape may only repeat.
Shape read_taps(OpContext& op, const Shape& image, const Shape& weights) {
  require(weights.size() == image.size(), "the weights must have the image's {} axes, but have {}",
          image.size(), weights.size());
  Shape taps(weights.begin() + kFirstSpatialAxis, weights.end());
  const Shape declared = op.optional_attribute<Integers>("kernel_shape").value_or(taps);
  require(declared == taps, "kernel_shape is {}, but the weights' window is {}",
          to_string(declared), to_string(taps));
  return taps;
}

int64_t read_groups(OpContext& op, int64_t grouped_channels) {
  const int64_t groups = op.integer("group", 1);
  require(groups > 0 && grouped_channels % groups == 0,
          "group must divide the weights' {} channels, but is {}", grouped_channels, groups);
  return groups;
}

void require_channels(const Shape& image, int64_t expected) {
  require(image[kChannelAxis] == expected,
          "the weights expect an image with {} channels, but it has {}", expected,
          image[kChannelAxis]);
}

ValueId add_bias(OpContext& op, ValueId sums) {
  if (!op.has_input(2)) return sums;
  op.b.set_label("");
  return binary(op.b, sums, per_channel(op.b, op.input_like(2, sums), sums, "bias"), Op::Add);
}

Results conv(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  const ValueId weights = op.input_like(1, image);
  const Shape shape = op.b.shape(weights);
  const Shape taps = read_taps(op, op.b.shape(image), shape);
  const int64_t groups = read_groups(op, shape[0]);
  require_channels(op.b.shape(image), (Checked(shape[1]) * groups).value());
  const Windows windows = read_windows(op, op.b.shape(image), taps);
  op.b.set_label(fmt::format("conv{}d", taps.size()));
  return add_bias(op, op.b.conv(image, weights, {windows.window, groups}, windows.output_extents));
}

/// [C, K / groups, taps...] as a Conv's [K, C / groups, taps...], with the taps reversed.
ValueId mirrored_weights(GraphBuilder& b, ValueId weights, int64_t groups) {
  Shape shape = b.shape(weights);
  const int64_t channels = shape[0] / groups;
  const int64_t filters = shape[1];
  require(filters > 0, "the weights {} have no filters", to_string(shape));
  shape[0] = filters * groups;
  shape[1] = channels;
  return b.map(shape, [&](const Coordinates& at) {
    Coordinates from = {at[0] / filters * channels + at[1], at[0] % filters};
    for (size_t axis = kFirstSpatialAxis; axis < shape.size(); ++axis)
      from.push_back(shape[axis] - 1 - at[axis]);
    return b.read(weights, from);
  });
}

/// `image` with `stride - 1` zeros between neighbours, and without the first `skipped` of those.
ValueId spread_out(GraphBuilder& b, ValueId image, const Window& window, const Shape& skipped) {
  Shape shape = b.shape(image);
  bool moves = false;
  for (size_t i = 0; i < window.size(); ++i) {
    int64_t& extent = shape[kFirstSpatialAxis + i];
    extent = std::max<int64_t>((extent - 1) * window[i].stride + 1 - skipped[i], 1);
    moves |= window[i].stride > 1 || skipped[i] > 0;
  }
  if (!moves) return image;
  return b.map(shape, [&](Coordinates at) {
    Expr is_pixel = boolean(true);
    for (size_t i = 0; i < window.size(); ++i) {
      const Expr position = at[kFirstSpatialAxis + i] + skipped[i];
      is_pixel = is_pixel & equal(position % window[i].stride, 0);
      at[kFirstSpatialAxis + i] = position / window[i].stride;
    }
    return select(is_pixel, b.read(image, at), 0);
  });
}

/// A convolution of stride 1 over the spread-out image, with mirrored weights.
Results conv_transpose(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId image = op.image(0, Types::Float);
  const ValueId weights = op.input_like(1, image);
  const Shape taps = read_taps(op, b.shape(image), b.shape(weights));
  const int64_t groups = read_groups(op, b.shape(weights)[0]);
  require_channels(b.shape(image), b.shape(weights)[0]);
  const Windows windows = read_transposed_windows(op, b.shape(image), taps);

  Conv conv{.groups = groups};
  Shape skipped;
  for (const WindowAxis& axis : windows.window) {
    const int64_t padding = span_of(axis) - 1 - axis.padding;
    conv.window.push_back({axis.taps, 1, axis.dilation, std::max<int64_t>(padding, 0)});
    skipped.push_back(std::max<int64_t>(-padding, 0));
  }
  const ValueId spread = spread_out(b, image, windows.window, skipped);
  return add_bias(
      op, b.conv(spread, mirrored_weights(b, weights, groups), conv, windows.output_extents));
}

}  // namespace

OperatorFamily convolution_operators() {
  return {"Convolution",
          {
              {"Conv", 1, conv, "1 to 3 spatial axes"},
              {"ConvTranspose", 1, conv_transpose, "1 to 3 spatial axes"},
          }};
}

}  // namespace onnxc

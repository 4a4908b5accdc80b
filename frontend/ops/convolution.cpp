#include "frontend/ops/convolution.h"

#include <algorithm>

#include "frontend/ops/activations.h"
#include "frontend/ops/columns_to_image.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/interpolation.h"
#include "frontend/ops/rearranging.h"
#include "frontend/windows.h"

namespace onnxc {
namespace {

/// Returns the spatial extents of the weights. The attribute kernel_shape must agree with them.
FixedShape read_taps(OpContext& op, const Shape& image, const FixedShape& weights) {
  require(weights.size() == image.size(), "the weights must have the image's {} axes, but have {}",
          image.size(), weights.size());
  FixedShape taps(weights.begin() + kFirstSpatialAxis, weights.end());
  const FixedShape declared = op.optional_attribute<Integers>("kernel_shape").value_or(taps);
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

/// Returns the image with the fixed number of channels that the weights expect.
ValueId with_channels(OpBuilder& b, ValueId image, const Extent& expected) {
  Shape shape = b.shape(image);
  const Extent given = std::exchange(shape[kChannelAxis], expected);
  return b.conform(
      image, shape,
      {"the weights expect an image with {} channels, but it has {}", expected, given});
}

struct Geometry {
  ValueId image;
  Windows windows;
  int64_t groups = 1;
};

Geometry read_geometry(OpContext& op, ValueId image, const FixedShape& weights) {
  const FixedShape taps = read_taps(op, op.b.shape(image), weights);
  const int64_t groups = read_groups(op, weights[0]);
  image = with_channels(op.b, image, Extent(weights[1]) * groups);
  return {image, read_windows(op, op.b.shape(image), taps), groups};
}

Results conv(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  return with_conv_bias(op, convolved(op, image, op.input_like(1, image)));
}

/// Convolves each channel of [N, C, length] with the samples up to the current one. The state holds
/// the samples before the input that the first window reaches.
Results causal_conv_with_state(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId given = op.image(0, Types::Float);
  const ValueId weights = op.input_like(1, given);
  const FixedShape filters = fixed(b.shape(weights));
  require(b.type(given).rank() == 3 && filters.size() == 3 && filters[0] > 0 && filters[1] == 1 &&
              filters[2] > 0,
          "the input must be [batch, channels, length], and the weights [channels, 1, taps]");
  const ValueId input = with_channels(b, given, filters[0]);
  const Extent length = b.shape(input)[kFirstSpatialAxis];
  WindowAxis window = read_dilated_window(op, filters[2]);
  const int64_t history = span_of(window) - 1;

  ValueId samples = input;
  if (op.has_input(3)) {
    const Shape state = {b.shape(input)[0], filters[0], history};
    const ValueId past =
        b.conform(op.input_like(3, input), state, {"past_state must have the shape {}", state});
    samples = b.concat({past, input}, kFirstSpatialAxis);
  } else {
    window.padding = history;
  }
  b.set_label("conv1d");
  ValueId output = with_conv_bias(op, b.conv(samples, weights, {{window}, filters[0]}, {length}));
  b.set_label("");
  if (op.choice("activation", {"none", "silu", "swish"}) != "none")
    output = unary(b, output, [](const Expr& x) { return x * activations::sigmoid(x); });
  // Where there is no past, the samples before the first read as zeros.
  const ValueId present = b.map({b.shape(input)[0], filters[0], history}, [&](Coordinates at) {
    at.back() = at.back() + (length - window.padding);
    return b.read(samples, at);
  });
  return std::vector{output, present};
}

/// A PhasedAxis restates one axis of a transposed convolution as an ordinary convolution of stride
/// 1, which avoids multiplying inserted zeros. The outputs at `stride * q + phase - padding` have
/// one filter for each phase, made of every `stride`th tap:
///
///     taps    a b c d      phase 0: c a
///     stride  2            phase 1: d b
struct PhasedAxis {
  WindowAxis transposed;
  WindowAxis window;
  int64_t phases = 1;  ///< Only phases that some tap reaches are counted.
  int64_t first = 0;   ///< The convolution's first output has this `q`.
  Extent outputs = 0;  ///< The ordinary convolution has this many outputs.
};

PhasedAxis split_into_phases(const WindowAxis& axis, const Extent& output_extent) {
  WindowAxis window{axis.taps, 1, axis.dilation};
  if (axis.stride > 1) window = {ceil_div(span_of(axis), axis.stride)};
  const int64_t reach = span_of(window) - 1;
  const int64_t first = std::min(axis.padding / axis.stride, reach);
  window.padding = reach - first;
  const Extent last = (output_extent - 1 + axis.padding) / axis.stride;
  return {axis, window, std::min(axis.stride, span_of(axis)), first, last - first + 1};
}

Shape phases_of(const std::vector<PhasedAxis>& axes) {
  Shape phases;
  for (const PhasedAxis& axis : axes) phases.push_back(axis.phases);
  return phases;
}

/// Rearranges [C, filters, taps...] into a Conv's [groups * phases * filters, C / groups,
/// taps'...].
ValueId phased_weights(OpBuilder& b, ValueId weights, int64_t groups,
                       const std::vector<PhasedAxis>& axes) {
  const Extent channels = b.shape(weights)[0] / groups;
  const Extent filters = b.shape(weights)[1];
  const Shape phases = phases_of(axes);
  const Shape outer = {groups, element_count(phases), filters};
  Shape shape = {element_count(outer), channels};
  for (const PhasedAxis& axis : axes) shape.push_back(axis.window.taps);
  return b.map(shape, [&](const Coordinates& at) {
    const Coordinates filter = unflatten(at[0], outer);
    const Coordinates phase = unflatten(filter[1], phases);
    Coordinates from = {filter[0] * channels + at[1], filter[2]};
    Expr is_tap = boolean(true);
    for (size_t i = 0; i < axes.size(); ++i) {
      const auto& [taps, stride, dilation, padding] = axes[i].transposed;
      const Expr mirrored = axes[i].window.taps - 1 - at[kFirstSpatialAxis + i];
      const Expr position = mirrored * axes[i].window.dilation * stride + phase[i];
      is_tap = is_tap & equal(position % dilation, 0);
      from.push_back(position / dilation);
    }
    return select(is_tap, b.read(weights, from), 0);
  });
}

/// Interleaves the phases: each pixel of `shape` takes the channels that belong to its phase.
ValueId interleaved_phases(OpBuilder& b, ValueId sums, const Shape& shape, int64_t groups,
                           const std::vector<PhasedAxis>& axes) {
  const auto is_in_place = [](const PhasedAxis& axis) {
    return axis.transposed.stride == 1 && axis.first == axis.transposed.padding;
  };
  if (std::ranges::all_of(axes, is_in_place)) return sums;
  const Shape phases = phases_of(axes);
  const Extent filters = shape[kChannelAxis] / groups;
  return b.map(shape, [&](Coordinates at) {
    Coordinates phase;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Expr position = at[kFirstSpatialAxis + i] + axes[i].transposed.padding;
      phase.push_back(position % axes[i].transposed.stride);
      at[kFirstSpatialAxis + i] = position / axes[i].transposed.stride - axes[i].first;
    }
    const Expr channel = at[kChannelAxis];
    at[kChannelAxis] =
        (channel / filters * element_count(phases) + flatten(phase, phases)) * filters +
        channel % filters;
    return select(is_inside(phase, phases), b.read(sums, at), 0);
  });
}

Results conv_transpose(OpContext& op) {
  OpBuilder& b = op.b;
  ValueId image = op.image(0, Types::Float);
  const ValueId weights = op.input_like(1, image);
  const FixedShape filters = fixed(b.shape(weights));
  const FixedShape taps = read_taps(op, b.shape(image), filters);
  const int64_t groups = read_groups(op, filters[0]);
  image = with_channels(b, image, filters[0]);
  require(filters[1] > 0, "the weights {} have no filters", to_string(filters));
  const Windows windows = read_transposed_windows(op, b.shape(image), taps);

  std::vector<PhasedAxis> axes;
  Conv conv{.groups = groups};
  Shape extents;
  Shape shape = {b.shape(image)[0], b.shape(weights)[1] * groups};
  for (size_t i = 0; i < taps.size(); ++i) {
    axes.push_back(split_into_phases(windows.window[i], windows.output_extents[i]));
    conv.window.push_back(axes[i].window);
    extents.push_back(axes[i].outputs);
    shape.push_back(windows.output_extents[i]);
  }
  const ValueId sums = b.conv(image, phased_weights(b, weights, groups, axes), conv, extents);
  return with_conv_bias(op, interleaved_phases(b, sums, shape, groups, axes));
}

/// Reads an input that must have `channels` entries for each output pixel.
ValueId pixel_input(OpContext& op, int position, ValueId image, const Windows& windows,
                    const Extent& channels) {
  const ValueId input = op.input_like(position, image);
  Shape shape = {op.b.shape(image)[0], channels};
  shape.insert(shape.end(), windows.output_extents.begin(), windows.output_extents.end());
  return op.b.conform(input, shape, {"input {} must have the shape {}", position, shape});
}

/// Samples each tap at its offset and applies its mask. Returns [N, groups, output pixels...,
/// taps, C / groups]. With the channels last, a vector of them shares one position.
ValueId deformed_taps(OpContext& op, const Geometry& geometry) {
  OpBuilder& b = op.b;
  const ValueId image = geometry.image;
  const Windows& windows = geometry.windows;
  const TensorType type = b.type(image);
  const FixedShape taps = taps_of(windows.window);
  const int64_t groups = op.integer("offset_group", 1);
  require(groups > 0 && type.shape[kChannelAxis].fixed() % groups == 0,
          "offset_group must divide the {} channels, but is {}", type.shape[kChannelAxis], groups);
  const Extent masks = Extent(groups) * element_count(taps);
  const ValueId offsets = pixel_input(op, 2, image, windows, masks * std::ssize(taps));
  std::optional<ValueId> mask;
  if (op.has_input(4)) mask = pixel_input(op, 4, image, windows, masks);

  const ValueId pixels = with_channels_last(b, image);
  const Extent channels = type.shape[kChannelAxis];
  Shape shape = {type.shape[0], geometry.groups};
  shape.insert(shape.end(), windows.output_extents.begin(), windows.output_extents.end());
  shape.insert(shape.end(), {element_count(taps), channels / geometry.groups});
  return b.map(shape, [&](const Coordinates& at) {
    const Coordinates pixel(at.begin() + 2, at.end() - 2);
    const Expr& tap_number = at.end()[-2];
    const Coordinates tap = unflatten(tap_number, taps);
    const Expr channel = at[1] * shape.back() + at.back();
    const Expr entry = channel / (channels / groups) * element_count(taps) + tap_number;
    Elements position;
    for (size_t i = 0; i < taps.size(); ++i)
      position.push_back(number_of(windows.input_at(i, pixel[i], tap[i]), type.element) +
                         b.read(offsets, joined({at[0], entry * taps.size() + i}, pixel)));
    const Expr sample = interpolated(position, linear_taps, [&](const Coordinates& source) {
      return b.read(pixels, joined(joined({at[0]}, source), {channel}));
    });
    return mask ? sample * b.read(*mask, joined({at[0], entry}, pixel)) : sample;
  });
}

Results deform_conv(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId given = op.image(0, Types::Float);
  const ValueId weights = op.input_like(1, given);
  const FixedShape filters = fixed(b.shape(weights));
  const Geometry geometry = read_geometry(op, given, filters);
  const Shape& pixels = geometry.windows.output_extents;
  const int64_t groups = geometry.groups;
  const Extent batch = b.shape(geometry.image)[0];
  const int64_t taps = element_count(std::span(filters).subspan(kFirstSpatialAxis));
  const int64_t depth = taps * filters[kChannelAxis];
  const ValueId rows =
      b.reshape(deformed_taps(op, geometry), {batch, groups, element_count(pixels), depth});
  const ValueId by_filter =
      b.reshape(weights, {groups, filters[0] / groups, filters[kChannelAxis], taps});
  const ValueId matrices =
      b.reshape(transposed(b, by_filter, {0, 3, 2, 1}), {groups, depth, filters[0] / groups});
  const ValueId sums = transposed(b, b.matmul(rows, matrices), {0, 1, 3, 2});
  Shape shape = {batch, filters[0]};
  shape.insert(shape.end(), pixels.begin(), pixels.end());
  return with_conv_bias(op, b.reshape(sums, shape), 3);
}

}  // namespace

ValueId with_conv_bias(OpContext& op, ValueId sums, int position) {
  if (!op.has_input(position)) return sums;
  op.b.set_label("");
  return binary(op.b, sums, per_channel(op.b, op.input_like(position, sums), sums, "bias"),
                Op::Add);
}

ValueId convolved(OpContext& op, ValueId image, ValueId weights) {
  const auto [pixels, windows, groups] = read_geometry(op, image, fixed(op.b.shape(weights)));
  image = with_open_padding(op.b, pixels, windows, Combiner::Sum);
  op.b.set_label(fmt::format("conv{}d", windows.window.size()));
  return op.b.conv(image, weights, {windows.window, groups}, windows.output_extents);
}

OperatorFamily convolution_operators() {
  return {"Convolution",
          {
              {"CausalConvWithState", 27, causal_conv_with_state},
              {"Col2Im", 18, columns_to_image, "1 to 3 spatial axes"},
              {"Conv", 1, conv, "1 to 3 spatial axes"},
              {"ConvTranspose", 1, conv_transpose, "1 to 3 spatial axes"},
              {"DeformConv", 19, deform_conv, "1 to 3 spatial axes"},
          }};
}

}  // namespace onnxc

#include "frontend/windows.h"

#include <algorithm>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

constexpr int kMaxSpatialAxes = 3;
// These limits keep coordinates in the padding within a target's 32-bit indices.
constexpr int64_t kMaxStep = int64_t{1} << 20;
constexpr int64_t kMaxSpan = int64_t{1} << 28;

void require_steps(std::string_view name, const Integers& steps, size_t count, int64_t least,
                   int64_t most) {
  require(steps.size() == count, "{} must have {} entries, but is {}", name, count,
          to_string(steps));
  for (int64_t step : steps)
    require(least <= step && step <= most, "{} must lie between {} and {}, but is {}", name, least,
            most, to_string(steps));
}

/// Reads a list attribute such as strides, whose entries are at least `least` and default to it.
Integers read_steps(OpContext& op, std::string_view name, size_t count, int64_t least) {
  Integers steps = op.optional_attribute<Integers>(name).value_or(Integers(count, least));
  require_steps(name, steps, count, least, kMaxStep);
  return steps;
}

void require_span(const WindowAxis& axis) {
  require(span_of(axis) <= kMaxSpan, "a window may span {} elements, but this one spans {}",
          kMaxSpan, span_of(axis));
}

enum class AutoPad { Explicit, Valid, SameUpper, SameLower };

bool is_same(AutoPad mode) { return mode == AutoPad::SameUpper || mode == AutoPad::SameLower; }

AutoPad read_auto_pad(OpContext& op) {
  const auto name = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (name == "NOTSET") return AutoPad::Explicit;
  if (name == "VALID") return AutoPad::Valid;
  return name == "SAME_UPPER" ? AutoPad::SameUpper : AutoPad::SameLower;
}

/// Reads the windows as the attributes state them, without computing the output's extents.
Windows read_declared(OpContext& op, const Shape& image, const FixedShape& taps, AutoPad mode) {
  require(image.size() > kFirstSpatialAxis, "the image {} has no spatial axis", to_string(image));
  const size_t axes = image.size() - kFirstSpatialAxis;
  if (axes > kMaxSpatialAxes)
    throw Unsupported("the image has {} spatial axes, and at most 3 are supported", axes);
  for (const Extent& extent : std::span(image).subspan(kChannelAxis))
    op.b.require(is_less(0, extent), {"the image {} has no channels or no pixels", image});
  require_steps("kernel_shape", taps, axes, 1, kMaxSpan);
  element_count(taps);  // This throws if the window is impossible.
  const Integers strides = read_steps(op, "strides", axes, 1);
  const Integers dilations = read_steps(op, "dilations", axes, 1);
  const Integers pads = read_steps(op, "pads", 2 * axes, 0);
  require(mode == AutoPad::Explicit || std::ranges::max(pads) == 0,
          "pads and auto_pad must not both be given");

  Windows windows{.open_padding = Shape(axes),
                  .end_padding = {pads.begin() + std::ssize(taps), pads.end()}};
  for (size_t axis = 0; axis < axes; ++axis) {
    windows.window.push_back({taps[axis], strides[axis], dilations[axis], pads[axis]});
    require_span(windows.window[axis]);
  }
  return windows;
}

/// Splits `total` padding between the two ends. An odd pixel goes to the far end only for
/// SAME_UPPER.
void share_padding(Windows& windows, size_t axis, Extent total, AutoPad mode) {
  total = max(total, 0);
  const Extent before = (mode == AutoPad::SameUpper ? total : total + 1) / 2;
  windows.window[axis].padding = before.bounds().min;
  windows.open_padding[axis] = before - before.bounds().min;
  windows.end_padding[axis] = total - before;
}

Extent count_windows(OpBuilder& b, const WindowAxis& axis, const Extent& extent,
                     const Extent& end_padding, bool ceil_mode) {
  const Extent padded = axis.padding + extent + end_padding;
  const Extent slack = padded - span_of(axis) + (ceil_mode ? axis.stride - 1 : 0);
  b.require(is_at_most(0, slack), {"the window spans {} elements, but the padded image has only {}",
                                   span_of(axis), padded});
  // With ceil_mode, rounding up never adds a window that starts past the image.
  return (ceil_mode ? min(slack, axis.padding + extent - 1) : slack) / axis.stride + 1;
}

}  // namespace

ValueId with_open_padding(OpBuilder& b, ValueId image, const Windows& windows, Combiner combiner) {
  if (is_fixed(windows.open_padding)) return image;
  const ElementType type = b.type(image).element;
  const Shape source = b.shape(image);
  Shape shape = source;
  for (size_t i = 0; i < windows.window.size(); ++i)
    shape[kFirstSpatialAxis + i] += windows.open_padding[i];
  return b.map(shape, [&](Coordinates at) {
    for (size_t i = 0; i < windows.window.size(); ++i)
      at[kFirstSpatialAxis + i] = at[kFirstSpatialAxis + i] - windows.open_padding[i];
    if (combiner == Combiner::Sum) return b.read(image, at);
    return select(is_inside(at, source), b.read(image, at),
                  literal(type, identity_of(combiner, type)));
  });
}

Windows read_windows(OpContext& op, const Shape& image, const FixedShape& taps, bool ceil_mode) {
  const AutoPad mode = read_auto_pad(op);
  Windows windows = read_declared(op, image, taps, mode);
  for (size_t i = 0; i < taps.size(); ++i) {
    const WindowAxis& axis = windows.window[i];
    const Extent& extent = image[kFirstSpatialAxis + i];
    if (is_same(mode)) {
      const Extent count = ceil_div(extent, axis.stride);
      share_padding(windows, i, (count - 1) * axis.stride + span_of(axis) - extent, mode);
      windows.output_extents.push_back(count);
    } else {
      windows.output_extents.push_back(count_windows(op.b, axis, extent, windows.end_padding[i],
                                                     ceil_mode && mode == AutoPad::Explicit));
    }
  }
  return windows;
}

WindowAxis read_dilated_window(OpContext& op, int64_t taps) {
  const WindowAxis axis{.taps = taps, .dilation = op.integer("dilation", 1)};
  require_steps("dilation", {axis.dilation}, 1, 1, kMaxStep);
  require_span(axis);
  return axis;
}

Windows read_transposed_windows(OpContext& op, const Shape& image, const FixedShape& taps) {
  const AutoPad mode = read_auto_pad(op);
  Windows windows = read_declared(op, image, taps, mode);
  const Integers extra = read_steps(op, "output_padding", taps.size(), 0);
  std::optional<Integers> wanted = op.optional_attribute<Integers>("output_shape");
  if (wanted && wanted->size() == image.size())
    wanted->erase(wanted->begin(), wanted->begin() + kFirstSpatialAxis);
  if (wanted) require_steps("output_shape", *wanted, taps.size(), 1, kMaxSpan);

  for (size_t i = 0; i < taps.size(); ++i) {
    const WindowAxis& axis = windows.window[i];
    const Extent& extent = image[kFirstSpatialAxis + i];
    const Extent covered = (extent - 1) * axis.stride + span_of(axis) + extra[i];
    Extent output = covered - axis.padding - windows.end_padding[i];
    if (wanted || is_same(mode)) {
      output = wanted ? (*wanted)[i] : extent * axis.stride;
      share_padding(windows, i, (covered - output).fixed(), mode);
    }
    op.b.require(is_less(0, output), {"the pads remove all {} outputs along an axis", covered});
    windows.output_extents.push_back(output);
  }
  return windows;
}

}  // namespace onnxc

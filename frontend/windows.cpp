#include "frontend/windows.h"

#include <algorithm>

#include "frontend/checked.h"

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

enum class AutoPad { Explicit, Valid, SameUpper, SameLower };

bool is_same(AutoPad mode) { return mode == AutoPad::SameUpper || mode == AutoPad::SameLower; }

AutoPad read_auto_pad(OpContext& op) {
  const auto name = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (name == "NOTSET") return AutoPad::Explicit;
  if (name == "VALID") return AutoPad::Valid;
  return name == "SAME_UPPER" ? AutoPad::SameUpper : AutoPad::SameLower;
}

/// Reads the windows as the attributes state them, without computing the output's extents.
Windows read_declared(OpContext& op, const FixedShape& image, const FixedShape& taps,
                      AutoPad mode) {
  require(image.size() > kFirstSpatialAxis, "the image {} has no spatial axis", to_string(image));
  const size_t axes = image.size() - kFirstSpatialAxis;
  if (axes > kMaxSpatialAxes)
    throw Unsupported("the image has {} spatial axes, and at most 3 are supported", axes);
  require(element_count(std::span(image).subspan(kChannelAxis)) > 0,
          "the image {} has no channels or no pixels", to_string(image));
  require_steps("kernel_shape", taps, axes, 1, kMaxSpan);
  element_count(taps);  // This throws if the window is impossible.
  const Integers strides = read_steps(op, "strides", axes, 1);
  const Integers dilations = read_steps(op, "dilations", axes, 1);
  const Integers pads = read_steps(op, "pads", 2 * axes, 0);
  require(mode == AutoPad::Explicit || std::ranges::max(pads) == 0,
          "pads and auto_pad must not both be given");

  Windows windows{.end_padding = {pads.begin() + std::ssize(taps), pads.end()}};
  for (size_t axis = 0; axis < axes; ++axis) {
    windows.window.push_back({taps[axis], strides[axis], dilations[axis], pads[axis]});
    require(span_of(windows.window[axis]) <= kMaxSpan,
            "a window may span {} elements, but this one spans {}", kMaxSpan,
            span_of(windows.window[axis]));
  }
  return windows;
}

/// Splits `total` padding between the two ends. An odd pixel goes to the far end only for
/// SAME_UPPER.
void share_padding(Windows& windows, size_t axis, int64_t total, AutoPad mode) {
  total = std::max<int64_t>(total, 0);
  const int64_t before = mode == AutoPad::SameUpper ? total / 2 : total - total / 2;
  windows.window[axis].padding = before;
  windows.end_padding[axis] = total - before;
}

int64_t count_windows(const WindowAxis& axis, int64_t extent, int64_t end_padding, bool ceil_mode) {
  const int64_t padded = axis.padding + extent + end_padding;
  const int64_t slack = padded - span_of(axis) + (ceil_mode ? axis.stride - 1 : 0);
  require(slack >= 0, "the window spans {} elements, but the padded image has only {}",
          span_of(axis), padded);
  const int64_t count = slack / axis.stride + 1;
  // With ceil_mode, rounding up never adds a window that starts past the image.
  const bool starts_outside = axis.input_at<int64_t>(count - 1, 0) >= extent;
  return ceil_mode && starts_outside ? count - 1 : count;
}

}  // namespace

Windows read_windows(OpContext& op, const FixedShape& image, const FixedShape& taps,
                     bool ceil_mode) {
  const AutoPad mode = read_auto_pad(op);
  Windows windows = read_declared(op, image, taps, mode);
  for (size_t i = 0; i < taps.size(); ++i) {
    const WindowAxis& axis = windows.window[i];
    const int64_t extent = image[kFirstSpatialAxis + i];
    if (is_same(mode)) {
      const int64_t last_start = (ceil_div(extent, axis.stride) - 1) * axis.stride;
      share_padding(windows, i, last_start + span_of(axis) - extent, mode);
    }
    windows.output_extents.push_back(count_windows(axis, extent, windows.end_padding[i],
                                                   ceil_mode && mode == AutoPad::Explicit));
  }
  return windows;
}

Windows read_transposed_windows(OpContext& op, const FixedShape& image, const FixedShape& taps) {
  const AutoPad mode = read_auto_pad(op);
  Windows windows = read_declared(op, image, taps, mode);
  const Integers extra = read_steps(op, "output_padding", taps.size(), 0);
  std::optional<Integers> wanted = op.optional_attribute<Integers>("output_shape");
  if (wanted && wanted->size() == image.size())
    wanted->erase(wanted->begin(), wanted->begin() + kFirstSpatialAxis);
  if (wanted) require_steps("output_shape", *wanted, taps.size(), 1, kMaxSpan);

  for (size_t i = 0; i < taps.size(); ++i) {
    const WindowAxis& axis = windows.window[i];
    const Checked extent = image[kFirstSpatialAxis + i];
    const Checked covered = (extent - 1) * axis.stride + span_of(axis) + extra[i];
    Checked output = covered - axis.padding - windows.end_padding[i];
    if (wanted || is_same(mode)) {
      output = wanted ? (*wanted)[i] : extent * axis.stride;
      share_padding(windows, i, (covered - output).value(), mode);
    }
    require(output.value() > 0, "the pads remove all {} outputs along an axis", covered.value());
    windows.output_extents.push_back(output.value());
  }
  return windows;
}

}  // namespace onnxc

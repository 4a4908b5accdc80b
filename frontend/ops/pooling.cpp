#include "frontend/ops/pooling.h"

#include <algorithm>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/reducing.h"
#include "frontend/windows.h"

namespace onnxc {
namespace {

Windows read_pooling_windows(OpContext& op, ValueId image) {
  const FixedShape taps = op.attribute<Integers>("kernel_shape");
  Windows windows = read_windows(op, op.b.shape(image), taps, op.flag("ceil_mode"));
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t pad = std::max(windows.window[i].padding, windows.end_padding[i].bounds().min);
    require(pad < span_of(windows.window[i]),
            "pads must be smaller than the window, which spans {}, but one is {}",
            span_of(windows.window[i]), pad);
  }
  return windows;
}

/// Pools along one axis after another, if that takes far fewer steps than the whole window does.
/// Sums stay whole, since one that is stored undivided could overflow Float16.
ValueId pooled_by_axes(OpBuilder& b, ValueId image, Combiner combiner, const Windows& windows) {
  constexpr double kTapsOfAPass = 6;  // Storing and reloading a tensor costs this many taps.
  const Window& window = windows.window;
  // Both costs are for one output. The strides of the later axes leave a pass more to compute.
  double whole = 1;
  double by_axes = 0;
  for (const WindowAxis& axis : window) {
    whole *= static_cast<double>(axis.taps);
    by_axes =
        by_axes * static_cast<double>(axis.stride) + static_cast<double>(axis.taps) + kTapsOfAPass;
  }
  if (combiner == Combiner::Sum || whole < 1.5 * by_axes)
    return b.pool(image, {combiner, window}, windows.output_extents);

  for (size_t i = 0; i < window.size(); ++i) {
    const Shape shape = b.shape(image);
    Shape extents(shape.begin() + kFirstSpatialAxis, shape.end());
    extents[i] = windows.output_extents[i];
    Window along_axis(window.size());
    along_axis[i] = window[i];
    image = b.pool(image, {combiner, along_axis}, extents);
  }
  return image;
}

/// A Pool needs a fixed number of channels, so open ones are pooled as further images.
ValueId pooled(OpBuilder& b, ValueId image, Combiner combiner, const Windows& windows) {
  image = with_open_padding(b, image, windows, combiner);
  Shape shape = b.shape(image);
  Shape result(shape.begin(), shape.begin() + kFirstSpatialAxis);
  result.insert(result.end(), windows.output_extents.begin(), windows.output_extents.end());
  if (shape[kChannelAxis].is_open()) shape[0] *= std::exchange(shape[kChannelAxis], 1);
  return b.reshape(pooled_by_axes(b, b.reshape(image, shape), combiner, windows), result);
}

/// Returns the offset within `image` of each window's first maximum. With `column_major`, the
/// spatial axes are counted in reverse.
ValueId offsets_of_maxima(OpBuilder& b, ValueId image, ValueId maxima, const Windows& windows,
                          bool column_major) {
  const Shape source = b.shape(image);
  const Shape taps = to_shape(taps_of(windows.window));
  const auto input_at = [&](Coordinates at, const Coordinates& tap) {
    for (size_t i = 0; i < taps.size(); ++i)
      at[kFirstSpatialAxis + i] = windows.input_at(i, at[kFirstSpatialAxis + i], tap[i]);
    return at;
  };
  const ValueId first_taps = b.reduce(
      Combiner::Min, b.shape(maxima), taps, [&](const Coordinates& at, const Coordinates& tap) {
        const Coordinates from = input_at(at, tap);
        const Expr element = b.read(image, from);
        return select(
            is_inside(from, source) & (equal(element, b.read(maxima, at)) | is_nan(element)),
            number_of(flatten(tap, taps), ElementType::Int64), element_count(taps) - 1);
      });
  return b.map(b.shape(maxima), [&](const Coordinates& at) {
    const Expr tap =
        clamp(cast(b.read(first_taps, at), ElementType::Index), 0, element_count(taps) - 1);
    Coordinates from = input_at(at, unflatten(tap, taps));
    Shape extents = source;
    if (column_major) {
      std::reverse(from.begin() + kFirstSpatialAxis, from.end());
      std::reverse(extents.begin() + kFirstSpatialAxis, extents.end());
    }
    return number_of(flatten(from, extents), ElementType::Int64);
  });
}

Results max_pool(OpContext& op) {
  const bool column_major = op.flag("storage_order");
  const ValueId image = op.image(0, Types::Number);
  const Windows windows = read_pooling_windows(op, image);
  op.b.set_label(fmt::format("max_pool{}d", windows.window.size()));
  const ValueId maxima = pooled(op.b, image, Combiner::Max, windows);
  if (!op.is_output_used(1)) return maxima;
  return std::vector{maxima, offsets_of_maxima(op.b, image, maxima, windows, column_major)};
}

/// Counts the taps of the window at `output` that read an input coordinate below `limit`.
Expr taps_below(const Windows& windows, size_t i, const Expr& output, const Extent& limit) {
  const WindowAxis& axis = windows.window[i];
  const Expr distance = max(limit - windows.input_at(i, output, 0), 0);
  return min((distance + (axis.dilation - 1)) / axis.dilation, axis.taps);
}

/// With ceil_mode, the last window may reach past the declared padding. ONNX's reference counts
/// those taps as padding, and ONNX Runtime does not. Without dilations PyTorch settles it, as ONNX
/// Runtime does. With them nothing tells which result the model's author saw.
void require_agreed_count(OpBuilder& b, const Shape& image, const Windows& windows) {
  constexpr std::string_view kDisputed =
      "with ceil_mode, count_include_pad and dilations, a window reaches past the padding, for "
      "which ONNX's reference and ONNX Runtime give different averages";
  for (size_t i = 0; i < windows.window.size(); ++i) {
    const WindowAxis& axis = windows.window[i];
    if (axis.dilation == 1) continue;
    const Extent reach = (windows.output_extents[i] - 1) * axis.stride + span_of(axis);
    const Extent fits =
        is_at_most(reach, axis.padding + windows.open_padding[i] + image[kFirstSpatialAxis + i] +
                              windows.end_padding[i]);
    if (fits == 0) throw Unsupported("{}", kDisputed);
    b.require(fits, kDisputed);
  }
}

Results average_pool(OpContext& op) { return average_pooled(op, op.image(0, Types::Float)); }

Reduction over_pixels(const OpBuilder& b, ValueId image) {
  return {axes_between(kFirstSpatialAxis, b.type(image).rank())};
}

Results global_average_pool(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  return mean_of(op.b, image, over_pixels(op.b, image));
}

Results global_max_pool(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  return reduced(op.b, Combiner::Max, image, over_pixels(op.b, image));
}

/// Computes p-norms, and uses `add_up` to sum the powers.
ValueId p_norms(OpContext& op, ValueId image, const std::function<ValueId(ValueId)>& add_up) {
  const double p = op.opset() < 2 ? op.floating("p", 2) : static_cast<double>(op.integer("p", 2));
  require(p > 0, "p must be positive, but is {}", p);
  const ValueId powers = unary(op.b, image, [&](const Expr& x) {
    if (p == 2) return square(x);
    return p == 1 ? abs(x) : pow(abs(x), p);
  });
  return unary(op.b, add_up(powers), [&](const Expr& sum) {
    if (p == 2) return sqrt(sum);
    return p == 1 ? sum : pow(sum, 1 / p);
  });
}

Results lp_pool(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  const Windows windows = read_pooling_windows(op, image);
  return p_norms(op, image,
                 [&](ValueId powers) { return pooled(op.b, powers, Combiner::Sum, windows); });
}

Results global_lp_pool(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  return p_norms(op, image, [&](ValueId powers) {
    return reduced(op.b, Combiner::Sum, powers, over_pixels(op.b, image));
  });
}

}  // namespace

ValueId average_pooled(OpContext& op, ValueId image) {
  OpBuilder& b = op.b;
  const Windows windows = read_pooling_windows(op, image);
  const bool counts_padding = op.flag("count_include_pad");
  if (counts_padding && op.flag("ceil_mode")) require_agreed_count(b, b.shape(image), windows);
  b.set_label(fmt::format("avg_pool{}d", windows.window.size()));
  const ValueId sums = pooled(b, image, Combiner::Sum, windows);

  b.set_label("");
  return b.map(b.shape(sums), [&](const Coordinates& at) {
    Expr count = 1;
    for (size_t i = 0; i < windows.window.size(); ++i) {
      const Expr& output = at[kFirstSpatialAxis + i];
      const Extent extent = b.shape(image)[kFirstSpatialAxis + i];
      // Taps that ceil_mode adds beyond the declared padding are never counted.
      count = count *
              (counts_padding
                   ? taps_below(windows, i, output, extent + windows.end_padding[i])
                   : taps_below(windows, i, output, extent) - taps_below(windows, i, output, 0));
    }
    return b.read(sums, at) / number_of(count, b.type(sums).element);
  });
}

OperatorFamily pooling_operators() {
  return {
      "Pooling",
      {
          {"AveragePool", 1, average_pool,
           "1 to 3 spatial axes. One [disputed case](#where-implementations-differ) is refused"},
          {"GlobalAveragePool", 1, global_average_pool},
          {"GlobalLpPool", 1, global_lp_pool},
          {"GlobalMaxPool", 1, global_max_pool},
          {"LpPool", 1, lp_pool, "1 to 3 spatial axes"},
          {"MaxPool", 1, max_pool, "1 to 3 spatial axes"},
      }};
}

}  // namespace onnxc

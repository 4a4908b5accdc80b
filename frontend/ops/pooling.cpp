#include "frontend/ops/formulas.h"
#include "frontend/windows.h"

namespace onnxc {
namespace {

Windows read_pooling_windows(OpContext& op, ValueId image) {
  const Shape taps = op.attribute<Integers>("kernel_shape");
  Windows windows = read_windows(op, op.b.shape(image), taps, op.flag("ceil_mode"));
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t pad = std::max(windows.window[i].padding, windows.end_padding[i]);
    require(pad < span_of(windows.window[i]),
            "pads must be smaller than the window, which spans {}, but one is {}",
            span_of(windows.window[i]), pad);
  }
  return windows;
}

Results max_pool(OpContext& op) {
  op.ignore_attribute("storage_order");  // Of the indices.
  const ValueId image = op.image(0, Types::Number);
  const Windows windows = read_pooling_windows(op, image);
  op.b.set_label(fmt::format("max_pool{}d", windows.window.size()));
  return op.b.pool(image, {Combiner::Max, windows.window}, windows.output_extents);
}

/// How many taps of the window at `output` read an input below `limit`.
Expr taps_below(const WindowAxis& axis, const Expr& output, int64_t limit) {
  const Expr distance = max(limit - axis.input_at<Expr>(output, 0), 0);
  return min((distance + (axis.dilation - 1)) / axis.dilation, axis.taps);
}

Results average_pool(OpContext& op) {
  GraphBuilder& b = op.b;
  const ValueId image = op.image(0, Types::Float);
  const Windows windows = read_pooling_windows(op, image);
  const bool counts_padding = op.flag("count_include_pad");
  b.set_label(fmt::format("avg_pool{}d", windows.window.size()));
  const ValueId sums = b.pool(image, {Combiner::Sum, windows.window}, windows.output_extents);

  b.set_label("");
  return b.map(b.shape(sums), [&](const Coordinates& at) {
    Expr count = 1;
    for (size_t i = 0; i < windows.window.size(); ++i) {
      const WindowAxis& axis = windows.window[i];
      const Expr& output = at[kFirstSpatialAxis + i];
      const int64_t extent = b.shape(image)[kFirstSpatialAxis + i];
      // What ceil_mode adds past the declared padding never counts.
      count =
          count * (counts_padding ? taps_below(axis, output, extent + windows.end_padding[i])
                                  : taps_below(axis, output, extent) - taps_below(axis, output, 0));
    }
    return b.read(sums, at) / number_of(count, b.type(sums).element);
  });
}

Reduction over_pixels(const GraphBuilder& b, ValueId image) {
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

}  // namespace

OperatorFamily pooling_operators() {
  return {"Pooling",
          {
              {"AveragePool", 1, average_pool, "1 to 3 spatial axes"},
              {"GlobalAveragePool", 1, global_average_pool},
              {"GlobalMaxPool", 1, global_max_pool},
              {"MaxPool", 1, max_pool, "1 to 3 spatial axes; no `Indices` output"},
          }};
}

}  // namespace onnxc

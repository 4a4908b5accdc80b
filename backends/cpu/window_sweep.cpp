#include "backends/cpu/window_sweep.h"

#include <algorithm>
#include <set>

#include "ir/coordinates.h"

namespace onnxc::cpu {

WindowSweep::WindowSweep(const Task& task)
    : window_(window_of(task)), width_(task.result().type.shape.back()) {
  const Shape& input = task.body.shape(task.anchor()->inputs[0]);
  const Shape& output = task.result().type.shape;
  input_shape_.assign(input.begin() + kFirstSpatialAxis, input.end());
  row_shape_.assign(output.begin() + kFirstSpatialAxis, output.end() - 1);
}

int64_t WindowSweep::input_pixels(int64_t output_rows) const {
  const int64_t all = element_count(std::span(input_shape_).first(row_shape_.size())).typical();
  return input_shape_.back().typical() *
         std::min(all,
                  (output_rows - 1) * ceil_div(all, rows().typical()) + taps() / along_row().taps);
}

Coordinates WindowSweep::pixel_at(const Expr& image, const Expr& channel, const Expr& row,
                                  const Expr& column) const {
  return joined(joined({image, channel}, unflatten(row, row_shape_)), {column});
}

void WindowSweep::for_taps(KernelBuilder& b, const Tile& pixels,
                           const KernelBuilder::LoopBody& body) const {
  std::set<int64_t> cuts{0, along_row().taps};
  const auto cut_at = [&](const Extent& start, const Extent& edge) {
    for (int64_t pixel = 0; pixel < pixels.size; ++pixel) {
      const Interval tap = first_tap_from(along_row(), start + pixel, edge).bounds();
      cuts.insert({tap.min, tap.max});
    }
  };
  // A tile in an open row is at most at one known distance: from the left end, or from the right.
  const Range starts = pixels.start.range();
  if (always_at_most(starts.greatest, starts.least)) {
    if (starts.least.is_fixed()) cut_at(starts.least, 0);
    if (starts.least.is_open() || pixels.start.constant())
      cut_at(starts.greatest, input_shape_.back());
  } else if (pixels.size <= 2 && along_row().padding > 0) {
    // In a narrow row, many taps see only padding.
    return b.loop("tap", first_tap_from(along_row(), pixels.start + (pixels.size - 1), 0),
                  first_tap_from(along_row(), pixels.start, input_shape_.back()), body);
  }
  for (auto begin = cuts.begin(), end = std::next(begin); end != cuts.end(); begin = end++)
    b.loop("tap", *begin, *end, body);
}

}  // namespace onnxc::cpu

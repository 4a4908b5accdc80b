#include "backends/cpu/window_sweep.h"

#include <algorithm>
#include <set>

#include "backends/common/anchor.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// Further tiles at an edge share their code, which then checks bounds at run time.
constexpr int64_t kMostEdgeTiles = 2;
constexpr int64_t kMostUnrolledTaps = 7;

/// The first tap with which `output` reads at or after `position`, or `axis.taps` if none does.
Expr first_tap_from(const WindowAxis& axis, const Expr& output, int64_t position) {
  const Expr distance = max(position - axis.input_at<Expr>(output, 0), 0);
  return min((distance + (axis.dilation - 1)) / axis.dilation, axis.taps);
}

}  // namespace

WindowSweep::WindowSweep(const Task& task)
    : window_(window_of(task)), width_(task.result().type.shape.back()) {
  const Shape& input = task.body.shape(task.anchor()->inputs[0]);
  const Shape& output = task.result().type.shape;
  input_shape_.assign(input.begin() + kFirstSpatialAxis, input.end());
  row_shape_.assign(output.begin() + kFirstSpatialAxis, output.end() - 1);
}

int64_t WindowSweep::input_rows(int64_t output_rows) const {
  const int64_t all = element_count(std::span(input_shape_).first(row_shape_.size()));
  return std::min(all, (output_rows - 1) * ceil_div(all, rows()) + taps() / along_row().taps);
}

Tiling WindowSweep::tile_row(int64_t size_limit, int64_t unit) const {
  Tiling tiling(ceil_div(width_, unit), size_limit);
  const WindowAxis& axis = along_row();
  int64_t left_edge = 0;
  int64_t right_edge = 0;
  for (const TileRun& run : tiling.runs()) {
    for (int64_t tile = 0; tile < run.count; ++tile) {
      const int64_t first = (run.start + tile * run.size) * unit;
      const int64_t last = first + run.size * unit - 1;
      if (axis.input_at<int64_t>(first, 0) < 0) ++left_edge;
      if (last >= width_ || axis.input_at(last, axis.taps - 1) >= input_width()) ++right_edge;
    }
  }
  for (int64_t tiles = left_edge > kMostEdgeTiles ? left_edge : 1; tiles <= left_edge; ++tiles)
    tiling.split_before(tiles);
  for (int64_t tiles = right_edge > kMostEdgeTiles ? right_edge : 1; tiles <= right_edge; ++tiles)
    tiling.split_before(tiling.count() - tiles);
  return tiling;
}

void WindowSweep::for_rows(
    KernelBuilder& b, const Chunks& chunks, const Expr& chunk,
    const std::function<void(const Expr& place, const Coordinates& row)>& body) const {
  b.loop("row", chunks.begin(chunk), chunks.end(chunk),
         [&](const Expr& row) { body(row - chunks.begin(chunk), unflatten(row, row_shape_)); });
}

void WindowSweep::for_tap_rows(KernelBuilder& b, const Coordinates& row,
                               const std::function<void(const TapRow&)>& body) const {
  for_tap_rows_from(b, row, {0, {}, {}}, body);
}

void WindowSweep::for_tap_rows_from(KernelBuilder& b, const Coordinates& row, const TapRow& outer,
                                    const std::function<void(const TapRow&)>& body) const {
  const size_t axis = outer.taps.size();
  if (axis == row.size()) return body(outer);
  const WindowAxis& along = window_[axis];
  const int64_t extent = input_shape_[axis];
  b.loop("tap_row", first_tap_from(along, row[axis], 0), first_tap_from(along, row[axis], extent),
         [&](const Expr& tap) {
           const Expr input =
               b.let("input_row", along.input_at(row[axis], tap), Interval::below(extent));
           for_tap_rows_from(b, row,
                             {outer.number * along.taps + tap, joined(outer.taps, {tap}),
                              joined(outer.input, {input})},
                             body);
         });
}

void WindowSweep::loop_over_taps(KernelBuilder& b, const Tile& pixels,
                                 const KernelBuilder::LoopBody& body) const {
  std::set<int64_t> cuts{0, along_row().taps};
  if (pixels.start.constant()) {
    for (int64_t pixel = 0; pixel < pixels.size; ++pixel)
      for (const int64_t edge : {int64_t{0}, input_width()})
        cuts.insert(first_tap_from(along_row(), pixels.start + pixel, edge).constant()->integer());
  }
  for (auto begin = cuts.begin(), end = std::next(begin); end != cuts.end(); begin = end++)
    b.loop("tap", *begin, *end, body);
}

void WindowSweep::unroll_taps(KernelBuilder& b, const KernelBuilder::LoopBody& body) const {
  if (along_row().taps > kMostUnrolledTaps) return b.loop("tap", along_row().taps, body);
  for (int64_t tap = 0; tap < along_row().taps; ++tap) body(tap);
}

Coordinates pixel_at(const Expr& image, const Expr& channel, const Coordinates& row,
                     const Expr& column) {
  return joined(joined({image, channel}, row), {column});
}

}  // namespace onnxc::cpu

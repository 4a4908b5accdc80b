#include "backends/cpu/window_sweep.h"

#include <algorithm>
#include <set>

#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// If more tiles than this touch an edge, they share their code, and check bounds at run time.
constexpr int64_t kMostEdgeTiles = 2;

}  // namespace

WindowSweep::WindowSweep(const Task& task)
    : window_(window_of(task)), width_(task.result().type.shape.back()) {
  const Shape& input = task.body.shape(task.anchor()->inputs[0]);
  const Shape& output = task.result().type.shape;
  input_shape_.assign(input.begin() + kFirstSpatialAxis, input.end());
  row_shape_.assign(output.begin() + kFirstSpatialAxis, output.end() - 1);
}

int64_t WindowSweep::input_pixels(int64_t output_rows) const {
  const int64_t all = element_count(std::span(input_shape_).first(row_shape_.size()));
  return input_shape_.back() *
         std::min(all, (output_rows - 1) * ceil_div(all, rows()) + taps() / along_row().taps);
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
      if (last >= width_ || axis.input_at(last, axis.taps - 1) >= input_shape_.back()) ++right_edge;
    }
  }
  for (int64_t tiles = left_edge > kMostEdgeTiles ? left_edge : 1; tiles <= left_edge; ++tiles)
    tiling.split_before(tiles);
  for (int64_t tiles = right_edge > kMostEdgeTiles ? right_edge : 1; tiles <= right_edge; ++tiles)
    tiling.split_before(tiling.count() - tiles);
  return tiling;
}

Coordinates WindowSweep::pixel_at(const Expr& image, const Expr& channel, const Expr& row,
                                  const Expr& column) const {
  return joined(joined({image, channel}, unflatten(row, row_shape_)), {column});
}

void WindowSweep::for_taps(KernelBuilder& b, const Tile& pixels,
                           const KernelBuilder::LoopBody& body) const {
  std::set<int64_t> cuts{0, along_row().taps};
  if (pixels.start.constant()) {
    for (int64_t pixel = 0; pixel < pixels.size; ++pixel)
      for (const int64_t edge : {int64_t{0}, input_shape_.back()})
        cuts.insert(first_tap_from(along_row(), pixels.start + pixel, edge).constant()->integer());
  }
  for (auto begin = cuts.begin(), end = std::next(begin); end != cuts.end(); begin = end++)
    b.loop("tap", *begin, *end, body);
}

}  // namespace onnxc::cpu

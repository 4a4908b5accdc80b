#pragma once

#include <functional>

#include "backends/common/anchor.h"
#include "backends/cpu/row_tiles.h"

namespace onnxc::cpu {

/// Walks the window of a Conv or Pool over an image so that padding costs nothing inside it.
///
/// The last spatial axis runs along a row, and the others, of which there may be none, number the
/// rows. Padding above and below only shortens the loop over the window's rows. Along a row, the
/// tiles that touch the padding get code of their own.
class WindowSweep {
 public:
  explicit WindowSweep(const Task& task);

  Extent rows() const { return element_count(row_shape_); }
  const Extent& width() const { return width_; }
  const WindowAxis& along_row() const { return window_.back(); }
  int64_t taps() const { return tap_count(window_); }
  /// Returns how many taps along a row are unrolled, so that neighbouring taps share their loads.
  int64_t unrolled_taps() const { return along_row().taps <= 7 ? along_row().taps : 1; }
  /// Returns roughly how many input pixels `output_rows` consecutive rows typically read.
  int64_t input_pixels(int64_t output_rows) const;

  /// Tiles a row, counted in units of `unit` pixels.
  RowTiles tile_row(int64_t size_limit, int64_t unit = 1) const {
    return {along_row(), input_shape_.back(), width_, size_limit, unit};
  }

  /// Returns the output's coordinates for a column of the row with this number.
  Coordinates pixel_at(const Expr& image, const Expr& channel, const Expr& row,
                       const Expr& column) const;

  /// Emits loops over the window's rows that lie inside the image, for the output row of `at`.
  void for_tap_rows(TaskAccess& access, const Coordinates& at, const TapBody& body) const {
    for_taps_inside(access, at, row_shape_.size(), body);
  }

  /// Emits loops over the taps along a row. For an edge tile they are cut wherever a pixel enters
  /// or leaves the padding, so that each load is known to be inside the image or outside it.
  void for_taps(KernelBuilder& b, const Tile& pixels, const KernelBuilder::LoopBody& body) const;

 private:
  Window window_;
  Shape input_shape_;  ///< The image's spatial extents.
  Shape row_shape_;    ///< The output's spatial extents but the last.
  Extent width_;
};

}  // namespace onnxc::cpu

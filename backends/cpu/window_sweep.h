#pragma once

#include <functional>

#include "backends/cpu/tiling.h"
#include "ir/task.h"

namespace onnxc::cpu {

/// Walks the window of a Conv or Pool over an image so that padding costs nothing inside it.
///
/// The last spatial axis runs along a row, and the others, of which there may be none, number the
/// rows. Padding above and below only shortens the loop over the window's rows. Along a row, the
/// tiles that touch the padding get code of their own:
///
///     | left edge | inner tile | inner tile | ... | right edge |
class WindowSweep {
 public:
  /// One row of the window.
  struct TapRow {
    Expr number;        ///< Row-major among the window's rows.
    Coordinates taps;   ///< Along each axis but the last.
    Coordinates input;  ///< Likewise; inside the image.
  };

  explicit WindowSweep(const Task& task);

  int64_t rows() const { return element_count(row_shape_); }
  int64_t width() const { return width_; }
  int64_t input_width() const { return input_shape_.back(); }
  const WindowAxis& along_row() const { return window_.back(); }
  int64_t taps() const { return element_count(taps_of(window_)); }
  /// How many rows of the input `output_rows` consecutive rows read, roughly.
  int64_t input_rows(int64_t output_rows) const;

  /// Tiles a row, counted in units of `unit` pixels.
  Tiling tile_row(int64_t size_limit, int64_t unit = 1) const;

  /// Emits a loop over the rows of one chunk. `body` gets the row's place in it, and its
  /// coordinates.
  void for_rows(KernelBuilder& b, const Chunks& chunks, const Expr& chunk,
                const std::function<void(const Expr& place, const Coordinates& row)>& body) const;

  /// Emits loops over the window's rows that lie inside the image.
  void for_tap_rows(KernelBuilder& b, const Coordinates& row,
                    const std::function<void(const TapRow&)>& body) const;

  /// Emits loops over the taps along a row. For an edge tile they are cut wherever a pixel enters
  /// or leaves the padding, so that each load is known to be inside the image or outside it.
  void loop_over_taps(KernelBuilder& b, const Tile& pixels,
                      const KernelBuilder::LoopBody& body) const;

  /// Like `loop_over_taps`, but unrolls a short window, so that neighbouring taps share their
  /// loads.
  void unroll_taps(KernelBuilder& b, const KernelBuilder::LoopBody& body) const;

 private:
  void for_tap_rows_from(KernelBuilder& b, const Coordinates& row, const TapRow& outer,
                         const std::function<void(const TapRow&)>& body) const;

  Window window_;
  Shape input_shape_;  ///< The spatial axes.
  Shape row_shape_;
  int64_t width_;
};

/// `{image, channel, row..., column}`.
Coordinates pixel_at(const Expr& image, const Expr& channel, const Coordinates& row,
                     const Expr& column);

}  // namespace onnxc::cpu

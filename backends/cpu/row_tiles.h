#pragma once

#include "backends/common/tiling.h"
#include "ir/graph.h"

namespace onnxc::cpu {

/// A row of a window's outputs, cut into tiles so that those that touch the padding have code of
/// their own:
///
///     | left edge | inner tile | inner tile | ... | right edge |
///
/// If the row is open, an edge tile is measured from its own end of the row, so it is still known
/// while compiling which of its loads are padding. A row that is too narrow for both edge tiles
/// goes a pixel or two at a time, with masks.
class RowTiles {
 public:
  /// Tiles `width` outputs that read `inputs` pixels. Tiles count in units of `unit` pixels.
  RowTiles(const WindowAxis& axis, const Extent& inputs, const Extent& width, int64_t size_limit,
           int64_t unit);

  /// The tiles' numbers are below this. In an open row they only tell how far the row has come.
  Extent count() const { return ceil_div(ceil_div(width_, unit_), size_limit_); }

  void for_tiles(KernelBuilder& b, const TileBody& body) const;

 private:
  /// These are the sizes of the two edge tiles, of which either may be 0.
  struct Edges {
    int64_t left = 0;
    int64_t right = 0;
    int64_t both() const { return left + right; }
  };

  Tiling fixed_tiling() const;
  std::optional<Edges> pixels_on_padding() const;
  void for_edges_and_inner_tiles(KernelBuilder& b, Edges on_padding, const TileBody& body) const;
  void for_checked_tiles(KernelBuilder& b, const TileBody& body) const;

  WindowAxis axis_;
  Extent inputs_;
  Extent width_;
  int64_t size_limit_;
  int64_t unit_;
};

}  // namespace onnxc::cpu

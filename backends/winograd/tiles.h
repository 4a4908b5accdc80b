#pragma once

#include "backends/common/anchor.h"
#include "backends/contraction/contraction.h"
#include "backends/winograd/axis.h"

namespace onnxc {

/// A 2-D convolution cut into Winograd's tiles. The image and the filters are transformed tile by
/// tile, each position of a transformed tile is a matrix product of its own, and a last transform
/// turns the products into outputs. This class is all of that which every device shares.
///
/// A window with a stride is first taken apart into phases. A phase takes every stride-th tap and
/// pixel, so it is a convolution of stride 1. The phases then count as more channels, and K is
/// `phase * padded_channels() + channel`:
///
///     taps     0 1 2 3 4 5 6
///     phase 0  0   2   4   6       stride 2: two windows of 4 taps
///     phase 1    1   3   5   .
class WinogradTiles {
 public:
  /// Returns whether the task is a convolution of floats that the method suits.
  static bool accepts(const Task& task);
  /// Returns whether the task is a convolution of integers for which the method is exact, whatever
  /// its weights and pixels are. The transformed ones are then Int16, and the products Int32.
  static bool accepts_integers(const Task& task);
  static int64_t taps_in_phase(const WindowAxis& axis) { return ceil_div(axis.taps, axis.stride); }

  /// A tile has `height` by `width` outputs, or fewer if its rounding error would be too large,
  /// or the transform of its integer weights.
  WinogradTiles(const Task& task, int64_t height, int64_t width);

  const Task& task() const { return task_; }
  bool is_exact() const { return is_exact_; }
  const WinogradAxis& down() const { return down_; }
  const WinogradAxis& across() const { return across_; }
  const Extent& count() const { return count_; }
  int64_t positions() const { return down_.side() * across_.side(); }
  /// Returns the number of phases down and across.
  const FixedShape& phases() const { return phases_; }
  int64_t padded_channels() const { return padded_channels_; }
  int64_t k() const { return element_count(phases_) * padded_channels_; }

  /// Returns the output's coordinates for the first pixel of a tile.
  Coordinates corner(const Expr& tile, const Expr& channels) const;

  /// Returns the products, without `load_a` and `store`. The filters are cut into groups of
  /// `filters_in_group`, the batch is {groups, positions}, and M counts the tiles.
  Contraction contraction(ElementType operand_type, int64_t filters_in_group) const;

  using Reader = std::function<Expr(const Expr& row, const Expr& column)>;
  using Writer = std::function<void(const Expr& row, const Expr& column, const Expr& value)>;
  /// A 2-D transform is a 1-D one of each row and then of each column, or the other way round.
  void transform_row(WinogradTransform transform, const Expr& row, const Reader& read,
                     const Writer& write) const;
  void transform_column(WinogradTransform transform, const Expr& column, const Reader& read,
                        const Writer& write) const;

 private:
  WinogradAxis make_axis(int64_t outputs, int64_t taps) const;
  double growth_of(const WinogradAxis& axis) const;
  Packing weight_transform(const TensorType& type) const;

  const Task& task_;
  bool is_exact_;
  FixedShape phases_;
  int64_t padded_channels_;
  WinogradAxis down_;
  WinogradAxis across_;
  Shape tiles_;  ///< The number of images, and of tiles down and across each.
  Extent count_;
};

}  // namespace onnxc

#pragma once

#include "backends/common/anchor.h"
#include "backends/contraction/contraction.h"
#include "backends/winograd/tile_axis.h"

namespace onnxc {

/// A convolution cut into Winograd's tiles. The image and the filters are transformed tile by tile,
/// each position of a transformed tile is a matrix product of its own, and a last transform turns
/// the products into outputs. This class is all of that which every device shares.
///
/// K is `fold * padded_channels() + channel`, for the folds of tile_axis.h. A 1-D convolution is
/// taken for a 2-D one with a single row.
class WinogradTiles {
 public:
  /// Returns whether the task is a convolution of floats that the method suits.
  static bool accepts(const Task& task);
  /// Returns whether the task is a convolution of integers for which the method is exact, whatever
  /// its weights and pixels are. The transformed ones are then Int16, and the products Int32.
  static bool accepts_integers(const Task& task);

  /// A tile has `height` by `width` outputs, or fewer if its rounding error would be too large,
  /// or the transform of its integer weights.
  WinogradTiles(const Task& task, int64_t height, int64_t width);

  const Task& task() const { return task_; }
  bool is_exact() const { return is_exact_; }
  const TileAxis& down() const { return down_; }
  const TileAxis& across() const { return across_; }
  const Extent& count() const { return count_; }
  int64_t positions() const { return down_.side() * across_.side(); }
  /// Returns the number of matrices of transformed weights, which positions may share.
  int64_t matrices() const { return down_.weights() * across_.weights(); }
  /// Returns the number of folds down and across.
  FixedShape folds() const { return {down_.folds(), across_.folds()}; }
  int64_t padded_channels() const { return padded_channels_; }
  int64_t k() const { return down_.folds() * across_.folds() * padded_channels_; }

  // Shapes and coordinates have four axes here, whatever the task's tensors have.
  const Shape& image_shape() const { return image_shape_; }
  const Shape& output_shape() const { return output_shape_; }
  /// Returns a tile's image, and its number among the tiles down and across that.
  Coordinates place_of(const Expr& tile) const;
  /// Returns the output's coordinates for the first pixel of a tile.
  Coordinates corner(const Expr& tile, const Expr& channels) const;
  /// Leaves out the row if the task has none.
  Coordinates in_task(Coordinates at) const;
  Expr load_pixel(TaskAccess& access, const Coordinates& at) const;
  void store_output(TaskAccess& access, const Coordinates& at, const Expr& value) const;

  /// Emits loops over the positions whose weights are this matrix.
  void for_positions_of(KernelBuilder& b, const Expr& matrix,
                        const KernelBuilder::LoopBody& body) const;

  /// Returns the products, without `load_a` and `store`. The filters are cut into groups of
  /// `filters_in_group`, the batch is {groups, matrices}, and M counts the tiles.
  Contraction contraction(ElementType operand_type, int64_t filters_in_group) const;

  using Reader = std::function<Expr(const Expr& row, const Expr& column)>;
  using Writer = std::function<void(const Expr& row, const Expr& column, const Expr& value)>;
  /// A 2-D transform is a 1-D one of each row and then of each column, or the other way round.
  void transform_row(WinogradTransform transform, const Expr& row, const Reader& read,
                     const Writer& write) const;
  void transform_column(WinogradTransform transform, const Expr& column, const Reader& read,
                        const Writer& write) const;

 private:
  double growth_of(const TileAxis& axis) const;
  Packing weight_transform(const TensorType& type) const;

  const Task& task_;
  bool is_exact_;
  Shape image_shape_;
  Shape output_shape_;
  int64_t padded_channels_;
  TileAxis down_;
  TileAxis across_;
  Shape tiles_;  ///< The number of images, and of tiles down and across each.
  Extent count_;
};

}  // namespace onnxc

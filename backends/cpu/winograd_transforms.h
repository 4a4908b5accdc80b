#pragma once

#include "backends/winograd/guard.h"

namespace onnxc::cpu {

/// Winograd's transforms of one tile and one vector of channels. A tile is too large for the
/// registers, so each transform is two loops with a small buffer between them, unless the tile is
/// a single row.
class WinogradTransforms {
 public:
  /// Gives the offsets, in a buffer, of the tile's vector at a position.
  using Offsets = std::function<Expr(const Expr& position)>;

  WinogradTransforms(TaskAccess& access, const WinogradTiles& tiles, const Target& target);

  /// Returns the lanes of a vector of transformed inputs. Integers take several blocks of channels
  /// to fill a register.
  static int input_lanes(const WinogradTiles& tiles, const Target& target);
  /// Returns the lanes of a vector of outputs, which is one block of channels.
  static int output_lanes(const Task& task) {
    return task.body.values[task.anchor()->output()].layout.channel_block;
  }
  static ElementType input_type(const WinogradTiles& tiles) {
    return tiles.is_exact() ? ElementType::Int16 : ElementType::Float32;
  }

  /// Returns whether the image is plain, so that a vector along K takes a load for each lane.
  static bool gathers(const Task& task) {
    return !task.body.values[task.anchor()->inputs[0]].layout.is_blocked();
  }

  /// Transforms one tile's inputs into `to`. Of floats it also stores the largest magnitude of
  /// each lane's pixels, as one more position.
  void transform_input(const Expr& tile, const Expr& k_vector, BufferId to,
                       const Offsets& offsets) const;
  /// Transforms one tile's products into outputs, and gives those to the task's epilogue.
  void transform_output(const Expr& tile, const Expr& filters, BufferId from,
                        const Offsets& offsets) const;
  /// Runs the guard on one tile. `largest_of` loads the magnitudes from `transform_input`.
  void judge(const WinogradGuard& guard,
             const std::function<Expr(const Expr& k_vector)>& largest_of) const;

 private:
  /// Holds a tile between the two passes of a transform.
  struct HalfTransformed {
    BufferId buffer;
    int lanes;
  };

  bool has_two_passes() const { return down_.side() > 1; }
  HalfTransformed add_buffer(ElementType type, int lanes) const;
  WinogradTiles::Reader reader_of(const HalfTransformed& tile) const;
  WinogradTiles::Writer writer_of(const HalfTransformed& tile) const;
  Expr position(const Expr& row, const Expr& column) const;
  Expr load_pixels(const Expr& image, const Expr& k_vector, const Expr& y, const Expr& x) const;

  TaskAccess& access_;
  KernelBuilder& b_;
  const WinogradTiles& tiles_;
  const TileAxis& down_;
  const TileAxis& across_;
  ConvGeometry conv_;
  HalfTransformed inputs_;
  HalfTransformed outputs_;
};

}  // namespace onnxc::cpu

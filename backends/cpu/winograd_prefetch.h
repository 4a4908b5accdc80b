#pragma once

// Winograd's steps take turns: the transforms move pixels and hardly multiply, and the products
// touch no pixel at all. On an image that is too large for the caches, the core would first wait
// for memory and then leave it idle. So a few cache lines are fetched before each register tile:
// the inputs of the next chunk, and the outputs of this one with whatever their epilogue reads.

#include "backends/common/tiling.h"
#include "backends/winograd/tiles.h"

namespace onnxc::cpu {

class PixelPrefetcher {
 public:
  /// The sizes of a whole chunk. A shorter one fetches less.
  struct Pace {
    int64_t tiles;
    int64_t groups;
    int64_t vectors;  ///< The vectors of filters in a group.
    int64_t turns;    ///< The register tiles of a group, over all its positions.
  };

  /// Returns whether the task's tensors are so large that fetching them saves more than it costs.
  static bool pays(const Task& task, const Target& target);

  /// Prepares for the products of one group of filters and the tiles from `first` up to `end`.
  PixelPrefetcher(TaskAccess& access, const WinogradTiles& tiles, const Pace& pace, Expr first,
                  Expr end, Expr group);

  /// Fetches one register tile's share.
  void take_turn() const;

 private:
  /// Pixels are fetched a strip at a time, which is one row of one tile for a few vectors.
  struct Strips {
    int64_t rows;
    int64_t vectors;
    int64_t width;  ///< The pixels from a tile to its neighbour.
  };
  using Locate = std::function<Coordinates(const Coordinates& place, const Expr& row)>;

  void for_due_strips(const Strips& strips, const Expr& first_tile, const Expr& turn, int64_t turns,
                      const Locate& locate, const PointBody& fetch) const;

  TaskAccess& access_;
  KernelBuilder& b_;
  const WinogradTiles& tiles_;
  Pace pace_;
  Expr first_;
  Expr end_;
  Expr group_;
  int lanes_;
  VariableId turns_taken_;
};

}  // namespace onnxc::cpu

#pragma once

// The ways in which templates cut an axis into tiles, and loop over them.

#include <functional>
#include <vector>

#include "ir/kernel_builder.h"

namespace onnxc {

/// A range of an axis. Its size is known while compiling, so code for it can be unrolled.
struct Tile {
  Expr number;
  Expr start;
  int64_t size;
};
using TileBody = std::function<void(const Tile&)>;

/// Emits a loop over the whole tiles of `size` in `[0, extent)`, and then `body` once more for the
/// tail. The tail of a constant extent has its exact size. Any other has the largest size that it
/// can have, and `body` must mask what lies past the extent, as TaskAccess does.
void for_tiles_then_tail(KernelBuilder& b, const std::string& name, const Expr& extent,
                         int64_t size, const TileBody& body);

/// Consecutive tiles of one size, which share their code.
struct TileRun {
  int64_t first_tile = 0;
  int64_t count = 0;
  int64_t start = 0;  ///< Where the first tile starts along the axis.
  int64_t size = 0;
};

/// An axis cut into the fewest tiles of at most a given size. Their sizes differ by one at most, so
/// that no tile has too few accumulators to hide a multiply-add's latency: 16 by 6 is 6 + 5 + 5.
class Tiling {
 public:
  Tiling(int64_t extent, int64_t size_limit);
  /// Tiles the vectors of `lanes` that cover `elements`. If the last vector is partial, its tile
  /// gets code of its own, so that only that tile pays for masks.
  static Tiling of_vectors(int64_t elements, int lanes, int64_t size_limit);
  /// Rounds the extent up so that all tiles have `size`, as the threads of a GPU need.
  static Tiling padded(int64_t extent, int64_t size) { return {round_up(extent, size), size}; }

  const std::vector<TileRun>& runs() const { return runs_; }
  int64_t count() const { return runs_.back().first_tile + runs_.back().count; }
  int64_t largest() const { return runs_.front().size; }
  int64_t extent() const { return runs_.back().start + runs_.back().count * runs_.back().size; }

  /// Returns where a tile starts, or the extent if `number` is `count()`.
  Expr start_of(const Expr& number) const;
  /// Returns a tile of a tiling whose tiles all have one size.
  Tile operator[](const Expr& number) const { return {number, start_of(number), largest()}; }

  /// Makes tile `number` the first of a run, so that the tiles before it get code of their own.
  void split_before(int64_t number);

  /// Emits `body` for the tile whose number is known at run time.
  void with_tile(KernelBuilder& b, const Expr& number, const TileBody& body) const;
  /// Emits loops over the tiles from `begin` up to `end`.
  void for_tiles(KernelBuilder& b, const Expr& begin, const Expr& end, const TileBody& body) const;
  void for_tiles(KernelBuilder& b, const TileBody& body) const { for_tiles(b, 0, count(), body); }

 private:
  std::vector<TileRun> runs_;
};

/// `extent` items cut into even chunks of at most `limit`. Unlike a tile, a chunk is the range of a
/// loop, so a shorter last one needs no code of its own.
struct Chunks {
  Chunks(int64_t extent, int64_t limit)
      : extent(extent), count(ceil_div(extent, limit)), size(ceil_div(extent, count)) {}

  Expr begin(const Expr& chunk) const { return chunk * size; }
  Expr end(const Expr& chunk) const { return min(chunk * size + size, extent); }

  int64_t extent;
  int64_t count;
  int64_t size;
};

/// Returns the chunk sizes worth trying: the whole extent, its half and so on, down to `least`.
std::vector<int64_t> chunk_sizes(int64_t extent, int64_t least = 1);

/// Launches a block for each point of `batch` and of `inner`, and returns this block's two points.
std::pair<Coordinates, Coordinates> parallel_over(KernelBuilder& b, const Shape& batch,
                                                  const Shape& inner, int64_t threads = 1);

using PointBody = std::function<void(const Coordinates&)>;

/// Emits a loop for each axis of `shape`, which a GPU's assembler may not unroll.
void rolled_loops(KernelBuilder& b, const std::string& name, const Shape& shape,
                  const PointBody& body);

/// The axes of a loop nest, parted into the outer ones that stay loops and the inner ones that are
/// unrolled. The inner ones have at most `limit` points, which bounds the loads held in registers.
struct Unrolled {
  Unrolled(const Shape& shape, int64_t limit);

  /// Emits the nest. `after_inner` follows each pass over the unrolled axes.
  void emit(
      KernelBuilder& b, const std::string& name, const PointBody& body,
      const KernelBuilder::Body& after_inner = [] {}) const;

  Shape outer;
  Shape inner;
};

}  // namespace onnxc

#pragma once

// The ways in which templates cut an axis into tiles, and loop over them.

#include <concepts>
#include <functional>
#include <optional>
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
/// Does the same, but takes the tail of an open extent in tiles of `step`, which divides `size`.
/// Only the last of those needs masks, and none does if `step` is 1.
void for_tiles_then_steps(KernelBuilder& b, const std::string& name, const Extent& extent,
                          int64_t size, int64_t step, const TileBody& body);

/// Consecutive tiles of one size, which share their code.
struct TileRun {
  int64_t first_tile = 0;
  int64_t count = 0;
  int64_t start = 0;  ///< Where the first tile starts along the axis.
  int64_t size = 0;
};

/// An axis cut into the fewest tiles of at most a given size. Their sizes differ by one at most, so
/// that no tile has too few accumulators to hide a multiply-add's latency: 16 by 6 is 6 + 5 + 5.
///
/// An open axis is cut into whole tiles and a tail. The run cuts the tail evenly into pieces,
/// and each size that can result has code of its own, so no tile needs masks. A very short tail
/// takes in the last whole tile: by 6, 16 is 6 + 6 + 4, and 19 is 6 + 6 + 4 + 3. A long tile's
/// place in the tail may hold several pieces, and the body is then emitted as a loop over those.
class Tiling {
 public:
  /// Each size of a piece costs code, so by default there are only this many.
  static constexpr int64_t kLargestPiece = 6;

  Tiling(const Extent& extent, int64_t size_limit, int64_t piece_limit = kLargestPiece);
  /// Tiles the vectors of `lanes` that cover `elements`. If the last vector is partial, its tile
  /// gets code of its own, so that only that tile pays for masks. The tail of an open extent goes a
  /// vector at a time.
  static Tiling of_vectors(const Extent& elements, int lanes, int64_t size_limit);
  /// Rounds the extent up so that all tiles have `size`, as the threads of a GPU need.
  static Tiling padded(const Extent& extent, int64_t size);

  /// Only a fixed extent has runs.
  const std::vector<TileRun>& runs() const;
  const Extent& count() const { return count_; }
  int64_t largest() const { return largest_; }
  const Extent& extent() const { return extent_; }

  /// Returns where a tile starts, or the extent if `number` is `count()`.
  Expr start_of(const Expr& number) const;
  /// Returns a tile of a tiling whose tiles all have one size.
  Tile operator[](const Expr& number) const { return {number, start_of(number), largest()}; }

  /// Makes tile `number` of a fixed extent the first of a run, so that the tiles before it get code
  /// of their own.
  void split_before(int64_t number);

  /// Emits `body` for the tile whose number is known at run time.
  void with_tile(KernelBuilder& b, const Expr& number, const TileBody& body) const;
  /// Emits loops over the tiles from `begin` up to `end`.
  void for_tiles(KernelBuilder& b, const Expr& begin, const Expr& end, const TileBody& body) const;
  void for_tiles(KernelBuilder& b, const TileBody& body) const { for_tiles(b, 0, count(), body); }

 private:
  /// The tiles of an open extent that follow the whole ones.
  struct Tail {
    Extent first_tile;
    Extent whole_end;  ///< No whole tile reaches past this.
    /// The tail's first tile takes the pieces that are left when each of its others has one.
    Extent pieces;
    /// The first `large_count` pieces have `size + 1`, and the others `size`.
    Extent size;
    Extent large_count;
    int64_t largest = 0;
  };

  Tiling(Extent extent, Extent count, int64_t largest, Tail tail);
  Expr pieces_before(const Expr& number) const;
  Expr length_of_pieces(const Expr& count) const;
  void with_whole_tile(KernelBuilder& b, const Expr& number, const TileBody& body) const;
  void with_piece(KernelBuilder& b, const Expr& piece, const TileBody& body) const;

  Extent extent_;
  Extent count_;
  int64_t largest_ = 0;
  std::vector<TileRun> runs_;
  std::optional<Tail> tail_;
};

/// `extent` items cut into even chunks of at most `limit`. Unlike a tile, a chunk is the range of a
/// loop, so a shorter last one needs no code of its own.
struct Chunks {
  Chunks(const Extent& extent, const Extent& limit)
      : extent(extent), count(ceil_div(extent, limit)), size(min(ceil_div(extent, count), limit)) {}

  /// Cuts an open extent into as many chunks as its typical value has, however long they become.
  static Chunks as_many_as_typical(const Extent& extent, int64_t limit) {
    if (extent.is_fixed()) return {extent, limit};
    return {extent, max(ceil_div(extent, ceil_div(extent.typical(), limit)), 1)};
  }

  Expr begin(const Expr& chunk) const { return chunk * size; }
  Expr end(const Expr& chunk) const { return min(chunk * size + size, extent); }

  Extent extent;
  Extent count;
  Extent size;  ///< The bounds of an open size tell how much memory a chunk may need.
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
void rolled_loops(KernelBuilder& b, const std::string& name,
                  const std::same_as<FixedShape> auto& shape, const PointBody& body) {
  rolled_loops(b, name, to_shape(shape), body);
}

/// The axes of a loop nest, parted into the outer ones that stay loops and the inner ones that are
/// unrolled. The inner ones have at most `limit` points, which bounds the loads held in registers.
/// An open axis is never unrolled.
struct Unrolled {
  Unrolled(const Shape& shape, int64_t limit);
  Unrolled(const std::same_as<FixedShape> auto& shape, int64_t limit)
      : Unrolled(to_shape(shape), limit) {}

  /// Emits the nest. `after_inner` follows each pass over the unrolled axes.
  void emit(
      KernelBuilder& b, const std::string& name, const PointBody& body,
      const KernelBuilder::Body& after_inner = [] {}) const;

  Shape outer;
  FixedShape inner;
};

}  // namespace onnxc

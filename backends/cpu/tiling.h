#pragma once

#include <functional>
#include <vector>

#include "ir/kernel_builder.h"

namespace onnxc::cpu {

/// Consecutive tiles of one size, which share their code.
struct TileRun {
  int64_t first_tile = 0;
  int64_t count = 0;
  int64_t start = 0;  ///< Of the first tile, along the axis.
  int64_t size = 0;
};

struct Tile {
  Expr number;
  Expr start;
  int64_t size;
};

/// An axis cut into the fewest tiles of at most a given size. Their sizes differ by one at most, so
/// that no tile is left with too few sums to keep the multipliers busy: 16 by 6 is 6 + 5 + 5.
class Tiling {
 public:
  using Body = std::function<void(const Tile&)>;

  Tiling(int64_t extent, int64_t size_limit);

  const std::vector<TileRun>& runs() const { return runs_; }
  int64_t count() const { return runs_.back().first_tile + runs_.back().count; }
  int64_t largest() const { return runs_.front().size; }
  int64_t extent() const { return runs_.back().start + runs_.back().count * runs_.back().size; }

  /// Where a tile starts; for `count()`, the extent.
  Expr start_of(const Expr& number) const;

  /// Makes tile `number` the first of a run, so that the tiles before it get code of their own.
  void split_before(int64_t number);

  /// Emits `body` for the tile whose number is known at run time.
  void with_tile(KernelBuilder& b, const Expr& number, const Body& body) const;
  /// Emits loops over the tiles from `begin` up to `end`.
  void for_tiles(KernelBuilder& b, const Expr& begin, const Expr& end, const Body& body) const;
  void for_tiles(KernelBuilder& b, const Body& body) const { for_tiles(b, 0, count(), body); }

 private:
  std::vector<TileRun> runs_;
};

/// `extent` items, dealt to blocks at most `limit` at a time.
struct Chunks {
  Chunks(int64_t extent, int64_t limit)
      : extent(extent), count(ceil_div(extent, limit)), size(ceil_div(extent, count)) {}

  Expr begin(const Expr& chunk) const { return chunk * size; }
  Expr end(const Expr& chunk) const { return min(chunk * size + size, extent); }

  int64_t extent;
  int64_t count;
  int64_t size;
};

/// Sizes of chunk worth trying: the whole, its half, its quarter and so on, down to `least` or so.
std::vector<int64_t> chunk_sizes(int64_t extent, int64_t least = 1);

/// Emits loops over `[0, extent)` in steps of `step`, the last of which may be shorter.
void for_steps(KernelBuilder& b, const std::string& name, int64_t extent, int64_t step,
               const std::function<void(const Expr& start, int64_t length)>& body);

}  // namespace onnxc::cpu

#include "backends/cpu/row_tiles.h"

#include <algorithm>

namespace onnxc::cpu {
namespace {

/// If more tiles than this touch an edge, they share their code, and check bounds at run time.
constexpr int64_t kMostEdgeTiles = 2;

/// The edge tiles of an open row have the large size if the row has room for two of those, and if
/// tiles are long, which shows that a short one has too few accumulators.
constexpr int64_t kSmallEdgeTile = 3;
constexpr int64_t kLargeEdgeTile = 7;

}  // namespace

RowTiles::RowTiles(const WindowAxis& axis, const Extent& inputs, const Extent& width,
                   int64_t size_limit, int64_t unit)
    : axis_(axis), inputs_(inputs), width_(width), size_limit_(size_limit), unit_(unit) {}

void RowTiles::for_tiles(KernelBuilder& b, const TileBody& body) const {
  if (inputs_.is_fixed() && width_.is_fixed()) return fixed_tiling().for_tiles(b, body);
  const std::optional<Edges> on_padding = pixels_on_padding();
  if (!on_padding) return for_checked_tiles(b, body);
  if (on_padding->both() == 0) return Tiling(width_, size_limit_).for_tiles(b, body);
  for_edges_and_inner_tiles(b, *on_padding, body);
}

Tiling RowTiles::fixed_tiling() const {
  Tiling tiling(ceil_div(width_, unit_), size_limit_);
  int64_t left_edge = 0;
  int64_t right_edge = 0;
  for (const TileRun& run : tiling.runs()) {
    for (int64_t tile = 0; tile < run.count; ++tile) {
      const int64_t first = (run.start + tile * run.size) * unit_;
      const int64_t last = first + run.size * unit_ - 1;
      if (axis_.input_at<int64_t>(first, 0) < 0) ++left_edge;
      if (last >= width_.fixed() || axis_.input_at(last, axis_.taps - 1) >= inputs_.fixed())
        ++right_edge;
    }
  }
  for (int64_t tiles = left_edge > kMostEdgeTiles ? left_edge : 1; tiles <= left_edge; ++tiles)
    tiling.split_before(tiles);
  for (int64_t tiles = right_edge > kMostEdgeTiles ? right_edge : 1; tiles <= right_edge; ++tiles)
    tiling.split_before(tiling.count().fixed() - tiles);
  return tiling;
}

/// Counts the outputs at each end that may read padding. It gives nothing if one tile cannot be
/// shown to hold them.
std::optional<RowTiles::Edges> RowTiles::pixels_on_padding() const {
  const int64_t left = ceil_div(std::max<int64_t>(axis_.padding, 0), axis_.stride);
  if (unit_ > 1 || left > size_limit_) return std::nullopt;
  for (int64_t right = 0; right <= size_limit_; ++right)
    if (always_at_most(axis_.input_at<Extent>(width_ - 1 - right, axis_.taps - 1) + 1, inputs_))
      return Edges{left, right};
  return std::nullopt;
}

void RowTiles::for_edges_and_inner_tiles(KernelBuilder& b, Edges on_padding,
                                         const TileBody& body) const {
  const auto edges_of_size = [&](int64_t size) {
    const auto one = [&](int64_t pixels) {
      return pixels == 0 ? 0 : std::max(pixels, std::min(size, size_limit_));
    };
    return Edges{one(on_padding.left), one(on_padding.right)};
  };
  const Edges small = edges_of_size(kSmallEdgeTile);
  const Edges large = size_limit_ >= kLargeEdgeTile ? edges_of_size(kLargeEdgeTile) : small;
  const Extent is_wide = is_at_most(large.both(), width_);

  const auto visit = [&](const Expr& start, const Range& starts, int64_t size) {
    if (size > 0) body({start / size_limit_, b.let_within("start", start, starts), size});
  };
  // Each edge tile's range also promises that the tile keeps clear of the other edge.
  const auto left_tile = [&](Edges edges) {
    visit(0, {0, min(width_ - edges.both(), 0)}, edges.left);
  };
  const auto right_tile = [&](Edges edges) {
    const Extent start = width_ - edges.right;
    visit(start, {max(start, edges.left), start}, edges.right);
  };
  const auto with_edges = [&](const auto& tile) {
    if (large.both() == small.both()) return tile(small);
    b.branch(equal(is_wide, 1), [&] { tile(large); }, [&] { tile(small); });
  };
  const auto all_tiles = [&] {
    with_edges(left_tile);
    const Extent first = choose(is_wide, large.left, small.left);
    const Extent inner = width_ - choose(is_wide, large.both(), small.both());
    if (inner.bounds().max > 0)
      Tiling(inner, size_limit_).for_tiles(b, [&](const Tile& tile) {
        visit(tile.start + first, {small.left, width_ - small.right - tile.size}, tile.size);
      });
    with_edges(right_tile);
  };
  // Pairs have twice the accumulators, but take more code, so only rows that need them get them.
  const bool has_pairs = size_limit_ > 1 && width_.typical() < 2 * small.both();
  b.branch(Expr(width_) >= small.both(), all_tiles, [&] {
    const Extent pairs = has_pairs ? width_ / 2 : 0;
    b.loop("pair", pairs, [&](const Expr& pair) { body({0, 2 * pair, 2}); });
    b.loop("pixel", 2 * pairs, width_, [&](const Expr& pixel) { body({0, pixel, 1}); });
  });
}

/// Each whole tile finds out at run time whether it is an inner one.
void RowTiles::for_checked_tiles(KernelBuilder& b, const TileBody& body) const {
  const Tiling tiling = unit_ == 1
                            ? Tiling(width_, size_limit_)
                            : Tiling::of_vectors(width_, static_cast<int>(unit_), size_limit_);
  const int64_t first = ceil_div(std::max<int64_t>(axis_.padding, 0), axis_.stride * unit_);
  const Extent inner_pixels =
      (inputs_ - 1 - axis_.input_at<int64_t>(0, axis_.taps - 1)) / axis_.stride + 1;
  const Extent last = min(inner_pixels, width_) / unit_ - tiling.largest();
  tiling.for_tiles(b, [&](const Tile& tile) {
    if (tile.size < tiling.largest()) return body(tile);
    b.branch(
        (tile.start >= first) & (tile.start <= last),
        [&] { body({tile.number, b.let_within("inner", tile.start, {first, last}), tile.size}); },
        [&] { body(tile); });
  });
}

}  // namespace onnxc::cpu

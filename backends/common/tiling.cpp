#include "backends/common/tiling.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "support/error.h"

namespace onnxc {
namespace {

/// A shorter tail would have too few accumulators to hide a multiply-add's latency.
constexpr int64_t kShortestTail = 4;

Tile tile_of(const TileRun& run, const Expr& number) {
  return {number, (number - run.first_tile) * run.size + run.start, run.size};
}

/// The promise spares masks in memory that is padded to whole tiles.
Expr start_of_partial_tile(KernelBuilder& b, const Expr& extent, int64_t size) {
  const std::optional<Extent> open = extent.is_open() ? extent.as_extent() : std::nullopt;
  if (!open) return extent / size * size;
  return b.let_within("tail", extent / size, Range::below(ceil_div(*open, size))) * size;
}

}  // namespace

void for_tiles_then_tail(KernelBuilder& b, const std::string& name, const Expr& extent,
                         int64_t size, const TileBody& body) {
  const Expr whole_tiles = extent / size;
  const Expr rest = extent % size;
  b.loop(name, whole_tiles, [&](const Expr& number) { body({number, number * size, size}); });
  b.branch(rest > 0, [&] {
    body({whole_tiles, start_of_partial_tile(b, extent, size),
          std::min(rest.bounds().max, size - 1)});
  });
}

void for_tiles_then_steps(KernelBuilder& b, const std::string& name, const Extent& extent,
                          int64_t size, int64_t step, const TileBody& body) {
  if (extent.is_fixed() || step == size) return for_tiles_then_tail(b, name, extent, size, body);
  check(size % step == 0, "a tile is a whole number of steps");
  const Extent whole_tiles = extent / size;
  const Extent whole_steps = extent / step;
  b.loop(name, whole_tiles, [&](const Expr& number) { body({number, number * size, size}); });
  if (extent.is_multiple_of(size)) return;
  b.loop(name + "_step", min(whole_steps - whole_tiles * (size / step), size / step - 1),
         [&](const Expr& done) {
           const Expr number =
               b.let_within("step", whole_tiles * (size / step) + done, Range::below(whole_steps));
           body({whole_tiles, number * step, step});
         });
  b.branch(extent % step > 0,
           [&] { body({whole_tiles, start_of_partial_tile(b, extent, step), step - 1}); });
}

Tiling::Tiling(const Extent& extent, int64_t size_limit, int64_t piece_limit) : extent_(extent) {
  check(extent.bounds().max > 0 && size_limit > 0, "there is something to tile");
  if (extent.is_open()) {
    largest_ = std::min(size_limit, extent.bounds().max);
    const int64_t tail_limit = std::min(largest_ - 1, piece_limit);
    const int64_t shortest = std::min(tail_limit, std::max(kShortestTail, tail_limit / 2 + 1));
    const Extent whole = choose(is_equal(extent % largest_, 0), extent / largest_,
                                max(extent - shortest, 0) / largest_);
    const Extent rest = extent - whole * largest_;
    const Extent pieces = rest == 0 ? 0 : ceil_div(rest, tail_limit);
    count_ = ceil_div(extent, largest_);
    tail_ = {whole, extent, pieces, rest / pieces, rest % pieces, rest == 0 ? 0 : tail_limit};
    return;
  }
  const int64_t count = ceil_div(extent.fixed(), size_limit);
  const int64_t small = extent.fixed() / count;
  const int64_t large_count = extent.fixed() % count;
  if (large_count > 0) runs_.push_back({0, large_count, 0, small + 1});
  runs_.push_back({large_count, count - large_count, large_count * (small + 1), small});
  count_ = count;
  largest_ = runs_.front().size;
}

Tiling::Tiling(Extent extent, Extent count, int64_t largest, Tail tail)
    : extent_(std::move(extent)),
      count_(std::move(count)),
      largest_(largest),
      tail_(std::move(tail)) {}

Tiling Tiling::of_vectors(const Extent& elements, int lanes, int64_t size_limit) {
  const Extent vectors = ceil_div(elements, lanes);
  if (vectors.is_fixed()) {
    Tiling tiling(vectors, size_limit);
    if (!elements.is_multiple_of(lanes)) tiling.split_before(tiling.count().fixed() - 1);
    return tiling;
  }
  const int64_t size = std::min(size_limit, vectors.bounds().max);
  const Extent whole = elements / (lanes * size);
  const Extent rest = vectors - whole * size;
  return {vectors, whole + rest, size, {whole, elements / lanes, rest, 1, 0, rest == 0 ? 0 : 1}};
}

Tiling Tiling::padded(const Extent& extent, int64_t size) {
  const Extent count = ceil_div(extent, size);
  if (count.is_fixed()) return {count * size, size};
  return {count * size, count, size, {count, count * size, 0, 0, 0, 0}};
}

const std::vector<TileRun>& Tiling::runs() const {
  check(!tail_, "only a fixed extent has runs of tiles");
  return runs_;
}

Expr Tiling::start_of(const Expr& number) const {
  if (!tail_) {
    const int64_t small = runs_.back().size;
    return number * small + min(number, extent_ - count_ * small);
  }
  if (tail_->largest == 0) return number * largest_;
  return min(number, tail_->first_tile) * largest_ + length_of_pieces(pieces_before(number));
}

Expr Tiling::pieces_before(const Expr& number) const {
  return select(number > tail_->first_tile, number + (tail_->pieces - count_), 0);
}

Expr Tiling::length_of_pieces(const Expr& count) const {
  return count * tail_->size + min(count, tail_->large_count);
}

void Tiling::split_before(int64_t number) {
  const auto run = std::ranges::find_if(runs_, [&](const TileRun& r) {
    return r.first_tile < number && number < r.first_tile + r.count;
  });
  if (run == runs_.end()) return;
  const int64_t kept = number - run->first_tile;
  const TileRun rest{number, run->count - kept, run->start + kept * run->size, run->size};
  run->count = kept;
  runs_.insert(run + 1, rest);
}

void Tiling::with_tile(KernelBuilder& b, const Expr& number, const TileBody& body) const {
  if (tail_) return for_tiles(b, number, number + 1, body);
  for (const TileRun& run : runs_) {
    const Interval numbers{run.first_tile, run.first_tile + run.count - 1};
    b.branch((number >= numbers.min) & (number <= numbers.max),
             [&] { body(tile_of(run, b.let("tile", number, numbers))); });
  }
}

void Tiling::for_tiles(KernelBuilder& b, const Expr& begin, const Expr& end,
                       const TileBody& body) const {
  if (tail_) {
    b.loop("tile", begin, min(end, tail_->first_tile),
           [&](const Expr& number) { with_whole_tile(b, number, body); });
    if (tail_->largest > 0)
      b.loop("piece", pieces_before(begin), pieces_before(end),
             [&](const Expr& piece) { with_piece(b, piece, body); });
  }
  for (const TileRun& run : runs_)
    b.loop("tile", max(begin, run.first_tile), min(end, run.first_tile + run.count),
           [&](const Expr& number) { body(tile_of(run, number)); });
}

void Tiling::with_whole_tile(KernelBuilder& b, const Expr& number, const TileBody& body) const {
  if (tail_->whole_end.bounds().max < largest_) return;
  body({number, b.let_within("start", number * largest_, {0, tail_->whole_end - largest_}),
        largest_});
}

void Tiling::with_piece(KernelBuilder& b, const Expr& piece, const TileBody& body) const {
  const Expr number = max(piece - (tail_->pieces - count_), tail_->first_tile);
  const Expr start = b.let("piece_start", tail_->first_tile * largest_ + length_of_pieces(piece));
  const Expr actual =
      b.let("piece_size", select(piece < tail_->large_count, tail_->size + 1, tail_->size));
  for (int64_t size = tail_->largest; size >= 1; --size)
    b.branch(tail_->largest == 1 ? boolean(true) : equal(actual, size),
             [&] { body({number, b.let_within("start", start, {0, extent_ - size}), size}); });
}

std::vector<int64_t> chunk_sizes(int64_t extent, int64_t least) {
  std::vector<int64_t> sizes{extent};
  while (sizes.back() > least && sizes.back() > 1) sizes.push_back(ceil_div(sizes.back(), 2));
  return sizes;
}

std::pair<Coordinates, Coordinates> parallel_over(KernelBuilder& b, const Shape& batch,
                                                  const Shape& inner, int64_t threads) {
  Shape grid = batch;
  grid.insert(grid.end(), inner.begin(), inner.end());
  const Coordinates block = b.parallel(grid, threads);
  const auto middle = block.begin() + std::ssize(batch);
  return {{block.begin(), middle}, {middle, block.end()}};
}

void rolled_loops(KernelBuilder& b, const std::string& name, const Shape& shape,
                  const PointBody& body) {
  if (shape.empty()) return body({});
  rolled_loops(b, name, Shape(shape.begin(), shape.end() - 1), [&](const Coordinates& outer) {
    const auto visit = [&](const Expr& inner) { body(joined(outer, {inner})); };
    b.loop(name, 0, shape.back(), visit, Unrolling::Forbidden);
  });
}

Unrolled::Unrolled(const Shape& shape, int64_t limit) {
  std::span<const Extent> rest = shape;
  while (!rest.empty() && (!is_fixed(rest) || element_count(rest).fixed() > limit)) {
    outer.push_back(rest.front());
    rest = rest.subspan(1);
  }
  inner = fixed(rest);
}

void Unrolled::emit(KernelBuilder& b, const std::string& name, const PointBody& body,
                    const KernelBuilder::Body& after_inner) const {
  rolled_loops(b, name, outer, [&](const Coordinates& at) {
    for (int64_t point = 0; point < element_count(inner); ++point)
      body(joined(at, unflatten(point, inner)));
    after_inner();
  });
}

}  // namespace onnxc

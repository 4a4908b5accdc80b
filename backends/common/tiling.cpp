#include "backends/common/tiling.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "support/error.h"

namespace onnxc {
namespace {

Tile tile_of(const TileRun& run, const Expr& number) {
  return {number, (number - run.first_tile) * run.size + run.start, run.size};
}

}  // namespace

void for_tiles_then_tail(KernelBuilder& b, const std::string& name, const Expr& extent,
                         int64_t size, const TileBody& body) {
  const Expr whole_tiles = extent / size;
  const Expr rest = extent % size;
  b.loop(name, whole_tiles, [&](const Expr& number) { body({number, number * size, size}); });
  b.branch(rest > 0, [&] { body({whole_tiles, whole_tiles * size, rest.bounds().max}); });
}

Tiling::Tiling(int64_t extent, int64_t size_limit) {
  check(extent > 0 && size_limit > 0, "there is something to tile");
  const int64_t count = ceil_div(extent, size_limit);
  const int64_t small = extent / count;
  const int64_t large_count = extent % count;
  if (large_count > 0) runs_.push_back({0, large_count, 0, small + 1});
  runs_.push_back({large_count, count - large_count, large_count * (small + 1), small});
}

Tiling Tiling::of_vectors(int64_t elements, int lanes, int64_t size_limit) {
  Tiling tiling(ceil_div(elements, lanes), size_limit);
  if (elements % lanes != 0) tiling.split_before(tiling.count() - 1);
  return tiling;
}

Expr Tiling::start_of(const Expr& number) const {
  const int64_t small = runs_.back().size;
  return number * small + min(number, extent() - count() * small);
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
  for (const TileRun& run : runs_) {
    const Interval numbers{run.first_tile, run.first_tile + run.count - 1};
    b.branch((number >= numbers.min) & (number <= numbers.max),
             [&] { body(tile_of(run, b.let("tile", number, numbers))); });
  }
}

void Tiling::for_tiles(KernelBuilder& b, const Expr& begin, const Expr& end,
                       const TileBody& body) const {
  for (const TileRun& run : runs_)
    b.loop("tile", max(begin, run.first_tile), min(end, run.first_tile + run.count),
           [&](const Expr& number) { body(tile_of(run, number)); });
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

Unrolled::Unrolled(const Shape& shape, int64_t limit) : inner(shape) {
  while (!inner.empty() && element_count(inner) > limit) {
    outer.push_back(inner.front());
    inner.erase(inner.begin());
  }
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

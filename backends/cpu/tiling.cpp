#include "backends/cpu/tiling.h"

#include <algorithm>

#include "support/error.h"

namespace onnxc::cpu {
namespace {

Tile tile_of(const TileRun& run, const Expr& number) {
  return {number, (number - run.first_tile) * run.size + run.start, run.size};
}

}  // namespace

Tiling::Tiling(int64_t extent, int64_t size_limit) {
  check(extent > 0 && size_limit > 0, "there is something to tile");
  const int64_t count = ceil_div(extent, size_limit);
  const int64_t small = extent / count;
  const int64_t large_count = extent % count;
  if (large_count > 0) runs_.push_back({0, large_count, 0, small + 1});
  runs_.push_back({large_count, count - large_count, large_count * (small + 1), small});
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

void Tiling::with_tile(KernelBuilder& b, const Expr& number, const Body& body) const {
  for (const TileRun& run : runs_) {
    const Interval numbers{run.first_tile, run.first_tile + run.count - 1};
    b.branch((number >= numbers.min) & (number <= numbers.max),
             [&] { body(tile_of(run, b.let("tile", number, numbers))); });
  }
}

void Tiling::for_tiles(KernelBuilder& b, const Expr& begin, const Expr& end,
                       const Body& body) const {
  for (const TileRun& run : runs_)
    b.loop("tile", max(begin, run.first_tile), min(end, run.first_tile + run.count),
           [&](const Expr& number) { body(tile_of(run, number)); });
}

std::vector<int64_t> chunk_sizes(int64_t extent, int64_t least) {
  std::vector<int64_t> sizes{extent};
  while (sizes.back() > least && sizes.back() > 1) sizes.push_back(ceil_div(sizes.back(), 2));
  return sizes;
}

void for_steps(KernelBuilder& b, const std::string& name, int64_t extent, int64_t step,
               const std::function<void(const Expr& start, int64_t length)>& body) {
  b.loop(name, extent / step, [&](const Expr& number) { body(number * step, step); });
  if (extent % step != 0) body(extent - extent % step, extent % step);
}

}  // namespace onnxc::cpu

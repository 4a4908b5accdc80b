#include "backends/gpu/tiled_product.h"

#include "backends/gpu/threads.h"
#include "backends/gpu/tile_kernel.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kThreadsForSplitSums = 128;

/// The sums of each split, in scratch memory.
struct SplitSums {
  SplitSums(const Product& product, int64_t splits)
      : shape(product.batch), element(product.types.sum) {
    shape.insert(shape.begin(), splits);
    shape.insert(shape.end(), {product.column_quads(), product.rows});
  }

  int64_t bytes() const { return element_count(shape) * kQuad * byte_size(element); }
  BufferId buffer(TaskAccess& access, bool writable) const {
    return access.scratch("split_sums", 0, element_count(shape) * kQuad, writable, element);
  }
  Expr at(const Expr& split, const Coordinates& batch, const Expr& row, const Expr& quad) const {
    return ramp(flatten(joined(joined({split}, batch), {quad, row}), shape) * kQuad, kQuad);
  }

  Shape shape;
  ElementType element;
};

/// Always in the same order, so results do not vary from run to run.
KernelLaunch add_split_sums(const Task& task, const Product& product, const SplitSums& partial) {
  constexpr int64_t kMostUnrolledSplits = 32;
  KernelBuilder b;
  TaskAccess access(b, task);
  const BufferId sums = partial.buffer(access, false);
  for_each_thread(
      b, Shape(partial.shape.begin() + 1, partial.shape.end()), kThreadsForSplitSums,
      [&](const Coordinates& point) {
        const Coordinates batch(point.begin(), point.end() - 2);
        const VariableId total = b.variable("total", zeros(kQuad, partial.element));
        for_points(
            b, "split", {partial.shape[0]}, kMostUnrolledSplits, [&](const Coordinates& split) {
              const Expr part =
                  b.load(sums, partial.at(split[0], batch, point.back(), point[batch.size()]));
              b.assign(total, b.read(total) + part);
            });
        product.store(access, batch, point.back(), point[batch.size()], b.read(total),
                      boolean(true));
      });
  return access.finish();
}

/// Without the traffic of split sums.
LaunchCost cost_of_tiles(const Product& product, const TileGeometry& tile) {
  const TileKnobs& knobs = tile.knobs;
  const Arithmetic& arithmetic = tile.arithmetic;
  const ProductTypes& stored = product.types;
  const int64_t sums = tile.thread_rows() * knobs.quads * kQuad;
  const int64_t left_copies = ceil_div(tile.left_cells(), tile.threads());
  const int64_t right_copies = ceil_div(tile.right_cells(), tile.threads());
  const int64_t copies = left_copies + right_copies;
  // A tensor core's threads share out the cells of a step, and so no two read the same.
  const int64_t shared_loads = knobs.step / (tile.on_tensor_cores() ? kCellsInTensorStep : 1) *
                               (knobs.rows + kQuad * knobs.quads);
  const double shared_passes = (tile.on_tensor_cores() ? 4.0 : 2.0) * shared_loads;
  const int64_t conversions =
      tile.terms_in_cell() * ((stored.left != arithmetic.left ? left_copies : 0) +
                              (stored.right != arithmetic.right ? right_copies : 0));
  const double step_instructions =
      arithmetic.instructions(sums, tile.terms_in_step()) +
      static_cast<double>(shared_loads + 3 * copies + (tile.words_at_once - 1) * right_copies +
                          conversions + 16) +
      left_copies * (product.lhs_instructions +
                     (arithmetic.terms_in_word() - 1) * product.further_lhs_instructions);
  const int64_t step_bytes = tile.terms_in_cell() * (tile.left_cells() * byte_size(stored.left) +
                                                     tile.right_cells() * byte_size(stored.right));
  const auto steps = static_cast<double>(tile.steps_in_split);
  const int64_t blocks = element_count(tile.grid);
  return {.blocks = blocks,
          .threads = tile.threads(),
          .shared_bytes = tile.buffers * tile.buffer_bytes(),
          .registers = 30 + arithmetic.registers(sums) + kQuad * (knobs.rows + 2 * knobs.quads) +
                       kQuad * copies + 5 * left_copies,
          .instructions = steps * step_instructions + 60 + 30.0 * left_copies + 7.0 * sums,
          .memory_instructions = steps * (shared_passes + 8.0 * copies) + sums,
          .waits = steps + 1,
          .instructions_in_wait = step_instructions * (steps - 1) / (steps + 1),
          .memory_bytes = product.bytes,
          .cache_bytes = blocks * steps * step_bytes};
}

}  // namespace

std::vector<TiledProduct::Knobs> TiledProduct::candidates() const {
  constexpr std::array<std::pair<int64_t, int64_t>, 7> kWarpShapes{
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {2, 4}}};
  // The fastest arithmetic needs the largest tiles or the most registers, so the next may win.
  const auto fastest = static_cast<int64_t>(fastest_half_math(product_.types, target_));
  std::vector<Knobs> all;
  for (int64_t half_math = std::max<int64_t>(fastest - 1, 0); half_math <= fastest; ++half_math)
    for (const int64_t rows : {1, 2, 4, 7, 8})
      for (const int64_t quads : {1, 2})
        for (const auto& [down, across] : kWarpShapes)
          for (const int64_t step : {2, 4, 8})
            add_candidates({rows, quads, down, across, step, half_math}, all);
  return all;
}

/// Adds `knobs` if its tile suits the product, and the same with splits if there are few tiles.
void TiledProduct::add_candidates(Knobs knobs, std::vector<Knobs>& all) const {
  // More threads than this on each core gain nothing from splitting.
  constexpr int64_t kEnoughThreads = 768;
  const TileGeometry tile(product_, knobs, target_);
  const bool is_mostly_empty =
      (tile.rows() >= 2 * product_.rows && knobs.rows * knobs.warps_down > 1) ||
      (tile.quads() >= 2 * product_.column_quads() && knobs.quads * knobs.warps_across > 1);
  if (tile.steps == 1) knobs.step = tile.knobs.step;
  if (is_mostly_empty || tile.knobs != knobs) return;
  all.push_back(knobs);
  if (!product_.may_split_terms) return;
  const int64_t threads = element_count(tile.grid) * tile.threads();
  for (knobs.splits = 2; knobs.splits <= std::min<int64_t>(tile.steps / 2, 32) &&
                         threads * knobs.splits <= 2 * kEnoughThreads * target_.cores;
       knobs.splits *= 2)
    all.push_back(knobs);
}

std::vector<LaunchCost> TiledProduct::costs(const Knobs& wanted) const {
  const TileGeometry tile(product_, wanted, target_);
  LaunchCost tiles = cost_of_tiles(product_, tile);
  const int64_t splits = tile.knobs.splits;
  if (splits == 1) return {tiles};

  const auto split_bytes = static_cast<double>(SplitSums(product_, splits).bytes());
  // What the L2 cache holds never reaches memory.
  const double spilled_bytes =
      split_bytes > static_cast<double>(target_.l2_bytes) / 2 ? split_bytes : 0;
  tiles.memory_bytes += spilled_bytes;
  tiles.cache_bytes += split_bytes;
  const int64_t quads = element_count(product_.batch) * product_.column_quads() * product_.rows;
  return {tiles,
          {.blocks = ceil_div(quads, kThreadsForSplitSums),
           .threads = kThreadsForSplitSums,
           .registers = 64,
           .instructions = 60.0 + 6 * splits,
           .memory_instructions = 4.0 * splits,
           .waits = 2 + splits / 16.0,
           .memory_bytes = spilled_bytes,
           .cache_bytes = split_bytes}};
}

LoweredTask TiledProduct::lower(const Knobs& knobs) const {
  const TileGeometry geometry(product_, knobs, target_);
  KernelBuilder b;
  TaskAccess access(b, task_);
  if (geometry.knobs.splits == 1) {
    write_tile_kernel(access, target_, product_, geometry,
                      [&](const Expr&, const Coordinates& batch, const Expr& row, const Expr& quad,
                          const Expr& sums, const Expr& is_wanted) {
                        product_.store(access, batch, row, quad, sums, is_wanted);
                      });
    return {{access.finish()}};
  }
  const SplitSums partial(product_, geometry.knobs.splits);
  const BufferId buffer = partial.buffer(access, true);
  write_tile_kernel(access, target_, product_, geometry,
                    [&](const Expr& split, const Coordinates& batch, const Expr& row,
                        const Expr& quad, const Expr& sums, const Expr& is_wanted) {
                      b.store(buffer, partial.at(split, batch, row, quad), sums, is_wanted);
                    });
  return {{access.finish(), add_split_sums(task_, product_, partial)}, partial.bytes()};
}

}  // namespace onnxc::gpu

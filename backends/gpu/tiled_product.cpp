#include "backends/gpu/tiled_product.h"

#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kThreadsDown = 8;
constexpr int64_t kThreadsAcross = 4;
constexpr int64_t kWarp = kThreadsDown * kThreadsAcross;
constexpr int64_t kQuadBytes = 16;
constexpr int64_t kQuadsInBanks = 8;
constexpr int64_t kThreadsForSplitSums = 128;

/// The sizes that follow from the knobs.
struct Geometry {
  Geometry(const Product& product, const TiledProduct::Knobs& knobs, const Target& target)
      : threads(kWarp * knobs.warps_down * knobs.warps_across),
        rows(kThreadsDown * knobs.rows * knobs.warps_down),
        quads(kThreadsAcross * knobs.quads * knobs.warps_across),
        step(std::min(knobs.step, product.term_quads)) {
    while (step > 1 && 2 * step * (rows + kQuadsInBanks + kQuad * quads) * kQuadBytes >
                           target.gpu->shared_bytes_per_block)
      --step;
    // Threads that copy one row's quads write to different planes, which must start in different
    // banks.
    plane =
        rows +
        (product.has_adjacent_terms && step > 1 ? std::max<int64_t>(kQuadsInBanks / step, 1) : 0);
    steps = ceil_div(product.term_quads, step);
    steps_in_split = ceil_div(steps, knobs.splits);
    splits = ceil_div(steps, steps_in_split);
    buffers = steps_in_split > 1 ? 2 : 1;
    grid = product.batch;
    grid.insert(grid.end(),
                {splits, ceil_div(product.rows, rows), ceil_div(product.column_quads(), quads)});
  }

  // The quads that a block copies in each step.
  int64_t left_quads() const { return rows * step; }
  int64_t right_quads() const { return step * kQuad * quads; }

  int64_t threads;
  int64_t rows;   ///< Of a block.
  int64_t quads;  ///< Of columns, of a block.
  int64_t step;
  int64_t plane = 0;  ///< In shared memory, the quads from one quad of terms to the next.
  int64_t steps = 0;
  int64_t steps_in_split = 0;
  int64_t splits = 0;
  int64_t buffers = 0;
  Shape grid;  ///< The batch, then splits, tiles of rows and tiles of columns.
};

/// The sums of each split, in scratch memory.
struct SplitSums {
  SplitSums(const Product& product, int64_t splits, int64_t offset)
      : shape(product.batch), offset(offset) {
    shape.insert(shape.begin(), splits);
    shape.insert(shape.end(), {product.column_quads(), product.rows});
  }

  int64_t bytes() const { return element_count(shape) * kQuadBytes; }
  BufferId buffer(TaskAccess& access, bool writable) const {
    return access.scratch("split_sums", offset, element_count(shape) * kQuad, writable);
  }
  Expr at(const Expr& split, const Coordinates& batch, const Expr& row, const Expr& quad) const {
    return ramp(flatten(joined(joined({split}, batch), {quad, row}), shape) * kQuad, kQuad);
  }

  Shape shape;
  int64_t offset;
};

/// Writes the kernel in which a block computes one tile of one split.
class TileKernel {
 public:
  TileKernel(TaskAccess& access, const Product& product, const TiledProduct::Knobs& knobs,
             const Geometry& geometry)
      : access_(access),
        b_(access.builder()),
        product_(product),
        knobs_(knobs),
        tile_(geometry),
        block_(b_.parallel(geometry.grid, geometry.threads)),
        batch_(block_.begin(), block_.end() - 3),
        right_(access, product, geometry.quads, geometry.steps * geometry.step * kQuad),
        shared_left_(b_.add_buffer({"left", ElementType::Float32,
                                    geometry.buffers * geometry.step * geometry.plane * kQuad,
                                    MemorySpace::Shared, true})),
        shared_right_(b_.add_buffer({"right", ElementType::Float32,
                                     geometry.buffers * geometry.right_quads() * kQuad,
                                     MemorySpace::Shared, true})) {}

  using Store = std::function<void(const Expr& split, const Coordinates& batch, const Expr& row,
                                   const Expr& quad, const Expr& sums, const Expr& is_wanted)>;

  void write(const Store& store) {
    place_thread();
    for (int64_t i = 0; i < knobs_.rows * knobs_.quads; ++i)
      sums_.push_back(b_.variable("sum", zeros(kQuad)));

    const Expr first = split() * tile_.steps_in_split;
    const int64_t steps_in_last_split = tile_.steps - (tile_.splits - 1) * tile_.steps_in_split;
    const Expr further_steps =
        b_.let("further_steps", min(tile_.steps - first, tile_.steps_in_split) - 1,
               {steps_in_last_split - 1, tile_.steps_in_split - 1});
    copy_to_shared(fetch(first), 0);
    b_.loop("step", further_steps, [&](const Expr& done) {
      const Fetched next = fetch(b_.let("next", first + done + 1, Interval::below(tile_.steps)));
      multiply(done % 2);
      copy_to_shared(next, (done + 1) % 2);
    });
    multiply(further_steps % 2);
    store_sums(store);
  }

 private:
  /// A quad on its way from global to shared memory.
  struct Copy {
    Expr value;
    Expr place;  ///< Within one buffer, in quads.
    Expr is_wanted;
  };
  struct Fetched {
    std::vector<Copy> left;
    std::vector<Copy> right;
  };

  const Expr& split() const { return block_[batch_.size()]; }
  const Expr& row_tile() const { return block_[batch_.size() + 1]; }
  const Expr& column_tile() const { return block_.back(); }

  /// Threads 2k and 2k + 1 share their rows, and threads k and k + 2 their columns. Either pairing
  /// lets shared memory serve a warp's quads in half the passes.
  void place_thread() {
    const Expr lane = b_.thread_index() % kWarp;
    const Expr warp = b_.thread_index() / kWarp;
    first_row_ = b_.let("first_row", warp % knobs_.warps_down * (kThreadsDown * knobs_.rows) +
                                         lane / 2 % kThreadsDown);
    first_quad_ = b_.let("first_quad", warp / knobs_.warps_down * (kThreadsAcross * knobs_.quads) +
                                           lane / 16 * 2 + lane % 2);
  }

  /// Deals `outer x inner` items to the threads, and calls `fetch` for each of this thread's. A
  /// thread that is left over fetches the last item again, which costs less than a branch.
  std::vector<Copy> deal(
      int64_t outer, int64_t inner,
      const std::function<std::pair<Expr, Expr>(const Expr& outer, const Expr& inner)>& fetch) {
    std::vector<Copy> copies;
    for (int64_t first = 0; first < outer * inner; first += tile_.threads) {
      const Expr item = min(b_.thread_index() + first, outer * inner - 1);
      // In this form a thread's items plainly share their inner index, and so its arithmetic.
      const bool is_regular = tile_.threads % inner == 0 && first + tile_.threads <= outer * inner;
      const auto [value, place] =
          is_regular ? fetch(b_.thread_index() / inner + first / inner, b_.thread_index() % inner)
                     : fetch(item / inner, item % inner);
      copies.push_back({value, place, b_.thread_index() + first < outer * inner});
    }
    return copies;
  }

  Fetched fetch(const Expr& step) {
    const auto fetch_left = [&](const Expr& quad, const Expr& row) {
      const Expr source_row = b_.let("row", min(row_tile() * tile_.rows + row, product_.rows - 1));
      return std::pair(product_.lhs(access_, batch_, source_row, {step, tile_.step, quad}),
                       quad * tile_.plane + row);
    };
    Fetched fetched;
    fetched.left =
        product_.has_adjacent_terms
            ? deal(tile_.rows, tile_.step,
                   [&](const Expr& row, const Expr& quad) { return fetch_left(quad, row); })
            : deal(tile_.step, tile_.rows, fetch_left);
    fetched.right = deal(tile_.step * kQuad, tile_.quads, [&](const Expr& term, const Expr& quad) {
      return std::pair(right_.load(batch_, column_tile(), step * (tile_.step * kQuad) + term, quad),
                       term * tile_.quads + quad);
    });
    return fetched;
  }

  /// Sums past the edge run the epilogue at the edge, and only their write is left out. With no
  /// branch around them, all the epilogue's loads can be in flight together.
  void store_sums(const Store& store) {
    for (int64_t quad = 0; quad < knobs_.quads; ++quad) {
      const Expr column_quad = column_tile() * tile_.quads + first_quad_ + quad * kThreadsAcross;
      const Expr stored_quad = b_.let("quad", min(column_quad, product_.column_quads() - 1));
      for (int64_t row = 0; row < knobs_.rows; ++row) {
        const Expr own_row = row_tile() * tile_.rows + first_row_ + row * kThreadsDown;
        const Expr is_wanted = (column_quad < product_.column_quads()) & (own_row < product_.rows);
        store(split(), batch_, min(own_row, product_.rows - 1), stored_quad,
              b_.read(sums_[row * knobs_.quads + quad]), is_wanted);
      }
    }
  }

  Expr left_at(const Expr& buffer, const Expr& place) const {
    return ramp((buffer * (tile_.step * tile_.plane) + place) * kQuad, kQuad);
  }
  Expr right_at(const Expr& buffer, const Expr& place) const {
    return ramp((buffer * tile_.right_quads() + place) * kQuad, kQuad);
  }

  void copy_to_shared(const Fetched& fetched, const Expr& buffer) {
    for (const Copy& copy : fetched.left)
      b_.store(shared_left_, left_at(buffer, copy.place), copy.value, copy.is_wanted);
    for (const Copy& copy : fetched.right)
      b_.store(shared_right_, right_at(buffer, copy.place), copy.value, copy.is_wanted);
    b_.barrier();
  }

  void multiply(const Expr& buffer) {
    for (int64_t term_quad = 0; term_quad < tile_.step; ++term_quad) {
      std::vector<Expr> left;
      left.reserve(knobs_.rows);
      for (int64_t row = 0; row < knobs_.rows; ++row)
        left.push_back(b_.load(shared_left_, left_at(buffer, first_row_ + (term_quad * tile_.plane +
                                                                           row * kThreadsDown))));
      for (int term = 0; term < kQuad; ++term) {
        for (int64_t quad = 0; quad < knobs_.quads; ++quad) {
          const Expr right =
              b_.load(shared_right_,
                      right_at(buffer, first_quad_ + ((term_quad * kQuad + term) * tile_.quads +
                                                      quad * kThreadsAcross)));
          for (int64_t row = 0; row < knobs_.rows; ++row) {
            const VariableId sum = sums_[row * knobs_.quads + quad];
            b_.assign(sum, mul_add(lane_of(left[row], term), right, b_.read(sum)));
          }
        }
      }
    }
  }

  TaskAccess& access_;
  KernelBuilder& b_;
  const Product& product_;
  const TiledProduct::Knobs& knobs_;
  const Geometry& tile_;
  Coordinates block_;
  Coordinates batch_;
  RightSide right_;
  BufferId shared_left_;
  BufferId shared_right_;
  // Within the block's tile.
  Expr first_row_ = 0;
  Expr first_quad_ = 0;
  std::vector<VariableId> sums_;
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
        const VariableId total = b.variable("total", zeros(kQuad));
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

}  // namespace

std::vector<TiledProduct::Knobs> TiledProduct::candidates() const {
  // More threads than this on each core gain nothing from splitting.
  constexpr int64_t kEnoughThreads = 768;
  constexpr std::array<std::pair<int64_t, int64_t>, 7> kWarpShapes{
      {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {2, 4}}};
  std::vector<Knobs> all;
  for (const int64_t rows : {1, 2, 4, 7, 8}) {
    for (const int64_t quads : {1, 2}) {
      for (const auto& [down, across] : kWarpShapes) {
        for (const int64_t step : {2, 4, 8}) {
          Knobs knobs{rows, quads, down, across, std::min(step, product_.term_quads), 1};
          const Geometry tile(product_, knobs, target_);
          const bool is_mostly_empty =
              (tile.rows >= 2 * product_.rows && tile.rows > kThreadsDown) ||
              (tile.quads >= 2 * product_.column_quads() && tile.quads > kThreadsAcross);
          if (is_mostly_empty || tile.step != knobs.step) continue;
          all.push_back(knobs);
          const int64_t threads = element_count(tile.grid) * tile.threads;
          for (knobs.splits = 2; knobs.splits <= std::min<int64_t>(tile.steps / 2, 32) &&
                                 threads * knobs.splits <= 2 * kEnoughThreads * target_.cores;
               knobs.splits *= 2)
            all.push_back(knobs);
        }
      }
    }
  }
  return all;
}

std::vector<LaunchCost> TiledProduct::costs(const Knobs& knobs) const {
  const Geometry tile(product_, knobs, target_);
  const int64_t sums = knobs.rows * knobs.quads * kQuad;
  const int64_t left_copies = ceil_div(tile.left_quads(), tile.threads);
  const int64_t copies = left_copies + ceil_div(tile.right_quads(), tile.threads);
  const int64_t shared_loads = tile.step * (knobs.rows + kQuad * knobs.quads);
  const double step_instructions =
      static_cast<double>(tile.step * kQuad * sums + shared_loads + 3 * copies + 16) +
      product_.lhs_instructions * left_copies;
  const auto steps = static_cast<double>(tile.steps_in_split);
  const int64_t blocks = element_count(tile.grid);
  const double split_bytes =
      tile.splits > 1 ? static_cast<double>(SplitSums(product_, tile.splits, 0).bytes()) : 0;
  // What the L2 cache holds never reaches memory.
  const double spilled_bytes =
      split_bytes > static_cast<double>(target_.l2_bytes) / 2 ? split_bytes : 0;

  std::vector<LaunchCost> launches{
      {.blocks = blocks,
       .threads = tile.threads,
       .shared_bytes = tile.buffers * (tile.step * tile.plane + tile.right_quads()) * kQuadBytes,
       .registers =
           30 + sums + kQuad * (knobs.rows + 2 * knobs.quads) + kQuad * copies + 5 * left_copies,
       .instructions = steps * step_instructions + 60 + 30.0 * left_copies + 7.0 * sums,
       .memory_instructions = steps * (2.0 * shared_loads + 8.0 * copies) + sums,
       .waits = steps + 1,
       .instructions_in_wait = step_instructions * (steps - 1) / (steps + 1),
       .memory_bytes = product_.bytes + spilled_bytes,
       .cache_bytes =
           blocks * steps * (tile.left_quads() + tile.right_quads()) * kQuadBytes + split_bytes}};
  if (tile.splits > 1) {
    launches.push_back(
        {.blocks = ceil_div(element_count(product_.batch) * product_.column_quads() * product_.rows,
                            kThreadsForSplitSums),
         .threads = kThreadsForSplitSums,
         .registers = 64,
         .instructions = 60.0 + 6 * tile.splits,
         .memory_instructions = 4.0 * tile.splits,
         .waits = 2 + tile.splits / 16.0,
         .memory_bytes = spilled_bytes,
         .cache_bytes = split_bytes});
  }
  return launches;
}

LoweredTask TiledProduct::lower(const Knobs& knobs) const {
  const Geometry geometry(product_, knobs, target_);
  KernelBuilder b;
  TaskAccess access(b, task_);
  TileKernel kernel(access, product_, knobs, geometry);
  if (geometry.splits == 1) {
    kernel.write([&](const Expr&, const Coordinates& batch, const Expr& row, const Expr& quad,
                     const Expr& sums, const Expr& is_wanted) {
      product_.store(access, batch, row, quad, sums, is_wanted);
    });
    return {{access.finish()}, scratch_in_use_};
  }
  const SplitSums partial(product_, geometry.splits, scratch_in_use_);
  const BufferId buffer = partial.buffer(access, true);
  kernel.write([&](const Expr& split, const Coordinates& batch, const Expr& row, const Expr& quad,
                   const Expr& sums, const Expr& is_wanted) {
    b.store(buffer, partial.at(split, batch, row, quad), sums, is_wanted);
  });
  return {{access.finish(), add_split_sums(task_, product_, partial)},
          scratch_in_use_ + partial.bytes()};
}

}  // namespace onnxc::gpu

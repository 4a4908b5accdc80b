// Pooling of plain images, whose channels are too few to fill a vector. The vectors run along a
// row, and a tile is a few neighbouring ones:
//
//     [ pixels 0-7 ][ pixels 8-15 ][ pixels 16-23 ] ...
//
// Only the tiles at a row's ends need masks.

#include <array>

#include "backends/common/reduction.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/merge_loads.h"
#include "backends/cpu/window_sweep.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

class PlanarPool {
 public:
  struct Knobs {};
  static constexpr std::array<Knob<Knobs>, 0> kKnobs{};

  static bool accepts(const Task& task) {
    constexpr int64_t kNarrowestRow = 8;
    return can_tile<Pool>(task) && !has_blocked_anchor(task) &&
           !task.result().layout.is_blocked() &&
           task.result().type.shape.back().bounds().max >= kNarrowestRow;
  }

  PlanarPool(const Task& task, const Target& target)
      : task_(task),
        sweep_(task),
        lanes_(target.lanes(ElementType::Float32)),
        rows_{task.result().type.shape[0], task.result().type.shape[kChannelAxis], sweep_.rows()},
        chunks_(element_count(rows_), ceil_div(kTapsInBlock, taps_in_row())) {}

  static std::vector<Knobs> candidates() { return {Knobs{}}; }

  double cycles(const Knobs&, int threads) const {
    return shared_cycles(1.0 * sweep_.along_row().stride * taps_in_row() * chunks_.extent.typical(),
                         std::max<int64_t>(chunks_.count.typical(), 1), threads);
  }

  LoweredTask lower(const Knobs&) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Expr chunk = b.parallel({chunks_.count})[0];
    b.loop("row", chunks_.begin(chunk), chunks_.end(chunk), [&](const Expr& number) {
      const Coordinates row = unflatten(number, rows_);
      sweep_.tile_row(kVectorsInTile, lanes_).for_tiles(b, [&](const Tile& vectors) {
        compute_tile(access, row, vectors);
      });
    });
    KernelLaunch launch = access.finish();
    merge_loads(launch.kernel);  // A stride makes each lane a load of its own.
    return {{std::move(launch)}};
  }

 private:
  /// This many accumulators hide the latency of combining.
  static constexpr int64_t kVectorsInTile = 4;
  static constexpr int64_t kTapsInBlock = 8192;

  /// Returns how many vectors a row typically loads.
  int64_t taps_in_row() const {
    return std::max<int64_t>(ceil_div(sweep_.width().typical(), lanes_), 1) * sweep_.taps();
  }

  void compute_tile(TaskAccess& access, const Coordinates& row, const Tile& vectors) const {
    KernelBuilder& b = access.builder();
    const AnchorReduction pool = as_reduction(task_);
    const ValueId image = task_.anchor()->inputs[0];
    const auto columns = [&](int64_t vector) {
      return ramp((vectors.start + vector) * lanes_, lanes_);
    };
    std::vector<VariableId> accumulators(vectors.size);
    for (VariableId& accumulator : accumulators)
      accumulator = b.variable("accumulator", splat(pool.identity, lanes_));

    const auto take_tap = [&](const Coordinates& input_row, const Expr& tap) {
      for (int64_t vector = 0; vector < vectors.size; ++vector) {
        const Expr column = sweep_.along_row().input_at(columns(vector), tap);
        Expr pixels =
            cast(access.load(image, joined(joined({row[0], row[1]}, input_row), {column})),
                 pool.identity.element());
        if (pool.combiner != Combiner::Sum)
          pixels = select((column >= 0) & (column < task_.body.shape(image).back()), pixels,
                          pool.identity);
        accumulate(b, pool.combiner, accumulators[vector], pixels);
      }
    };
    const Unrolled taps({sweep_.along_row().taps}, sweep_.unrolled_taps());
    sweep_.for_tap_rows(access, sweep_.pixel_at(row[0], row[1], row[2], 0),
                        [&](const Coordinates&, const Coordinates& input_row) {
                          taps.emit(b, "tap",
                                    [&](const Coordinates& tap) { take_tap(input_row, tap[0]); });
                        });
    for (int64_t vector = 0; vector < vectors.size; ++vector)
      access.store(sweep_.pixel_at(row[0], row[1], row[2], columns(vector)),
                   b.read(accumulators[vector]));
  }

  const Task& task_;
  WindowSweep sweep_;
  int lanes_;
  Shape rows_;  ///< The images, the channels and the rows of each.
  Chunks chunks_;
};

}  // namespace

KernelTemplate planar_pool() { return make_template<PlanarPool>("planar_pool", 1); }

}  // namespace onnxc::cpu

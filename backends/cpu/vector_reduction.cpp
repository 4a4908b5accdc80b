#include "backends/cpu/vector_reduction.h"

#include <algorithm>

#include "backends/common/lanes.h"
#include "backends/common/tiling.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {

Expr reduce_in_turns(TaskAccess& access, const AnchorReduction& reduction, const Coordinates& at,
                     int k_lanes) {
  constexpr int64_t kMostAccumulators = 4;
  const Shape& extents = reduction.extents;
  if (extents.empty() ||
      (k_lanes == 1 && (reduction.ends || extents.back().bounds().max < kMostAccumulators)))
    return reduce_each_lane(access, reduction, at);
  KernelBuilder& b = access.builder();
  const Op op = op_of(reduction.combiner);
  int lanes = k_lanes;
  for (const Expr& coordinate : at) lanes = std::max(lanes, coordinate.lanes());
  std::vector<VariableId> accumulators(
      std::clamp<int64_t>(ceil_div(extents.back(), k_lanes).bounds().max, 1, kMostAccumulators));
  for (VariableId& accumulator : accumulators)
    accumulator = b.variable("accumulator", splat(reduction.identity, lanes));

  const int64_t k_tile = k_lanes * std::ssize(accumulators);
  b.loops("k", Shape(extents.begin(), extents.end() - 1), [&](const Coordinates& over) {
    for_tiles_then_steps(b, "k_tile", extents.back(), k_tile, k_lanes, [&](const Tile& tile) {
      for (int64_t turn = 0; turn * k_lanes < tile.size; ++turn) {
        const Expr k = ramp(tile.start + turn * k_lanes, k_lanes);
        const Expr element = reduction.element(access, at, joined(over, {k}));
        accumulate(b, reduction.combiner, accumulators[turn],
                   select(k < extents.back(), element, reduction.identity));
      }
    });
  });
  Expr total = b.read(accumulators.front());
  for (const VariableId accumulator : std::span(accumulators).subspan(1))
    total = operate(op, {total, b.read(accumulator)});
  return k_lanes > 1 ? combine_lanes(op, total) : total;
}

}  // namespace onnxc::cpu

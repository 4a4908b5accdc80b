#pragma once

#include <functional>

#include "backends/common/task_access.h"

namespace onnxc {

/// Any anchor as `output[at] = combine, for each point `over` of extents: element(at, over)`. It
/// lets a generic kernel compute the convolutions, pools and products that no special template
/// takes.
struct AnchorReduction {
  Combiner combiner = Combiner::Sum;
  Shape extents;
  std::function<Expr(TaskAccess&, const Coordinates& at, const Coordinates& over)> element;
  Expr identity = 0;
  /// A Reduce is *ragged* if its body is `select(k < count, term, identity)`, where `count` is the
  /// same for all `k`. This then gives the ends of the loops for the outputs at `at`.
  std::function<Coordinates(TaskAccess&, const Coordinates& at)> ends = nullptr;
};

/// The result must not outlive `task`, which must have an anchor.
AnchorReduction as_reduction(const Task& task);

/// Combines `element` into `accumulator`.
void accumulate(KernelBuilder& b, Combiner combiner, VariableId accumulator, const Expr& element);

/// Returns the anchor's value at `at`, from a plain loop over the reduction.
Expr reduce_each_lane(TaskAccess& access, const AnchorReduction& reduction, const Coordinates& at);

}  // namespace onnxc

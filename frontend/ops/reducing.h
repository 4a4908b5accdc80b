#pragma once

// Reductions over axes, and what is made of a few.

#include "frontend/axes.h"
#include "frontend/ops/elementwise.h"

namespace onnxc {

/// The axes that a reduction removes, or with `keep_axes` leaves at extent 1.
struct Reduction {
  Axes axes;
  bool keep_axes = true;
};

/// Combines `term(at)` over the coordinates `at` of `shape`.
ValueId reduce_terms(GraphBuilder& b, Combiner combiner, const Shape& shape, const Reduction& over,
                     const GraphBuilder::Formula& term);
/// These two take `term` of each element of `x` first, if it is given.
ValueId reduced(GraphBuilder& b, Combiner combiner, ValueId x, const Reduction& over,
                const UnaryFormula& term = {});
ValueId mean_of(GraphBuilder& b, ValueId x, const Reduction& over, const UnaryFormula& term = {});

ValueId softmax_of(GraphBuilder& b, ValueId x, const Axes& axes);
ValueId log_softmax_of(GraphBuilder& b, ValueId x, const Axes& axes);
/// The first or last index along `axis` that holds the Min or Max. NaN is the most extreme.
ValueId place_of_extreme(GraphBuilder& b, Combiner extreme, ValueId x, int axis, bool last = false);

}  // namespace onnxc

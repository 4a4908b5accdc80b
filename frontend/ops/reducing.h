#pragma once

// These helpers build reductions, and operators that consist of a few reductions.

#include "frontend/axes.h"
#include "frontend/ops/elementwise.h"

namespace onnxc {

/// A reduction removes these axes, or leaves them at extent 1 if `keep_axes` is set.
struct Reduction {
  Axes axes;
  bool keep_axes = true;
};

/// Combines the values of a formula over all coordinates of `shape` along the reduced axes.
ValueId reduce_formula(OpBuilder& b, Combiner combiner, const Shape& shape, const Reduction& over,
                       const GraphBuilder::Formula& term);
/// The next two functions reduce `x`. If a formula is given, they first apply it to each element.
ValueId reduced(OpBuilder& b, Combiner combiner, ValueId x, const Reduction& over,
                const UnaryFormula& term = {});
ValueId mean_of(OpBuilder& b, ValueId x, const Reduction& over, const UnaryFormula& term = {});

ValueId softmax_of(OpBuilder& b, ValueId x, const Axes& axes);
ValueId log_softmax_of(OpBuilder& b, ValueId x, const Axes& axes);
/// Returns the first or last index of the Min or Max along `axis`. NaN counts as the most extreme.
ValueId index_of_extreme(OpBuilder& b, Combiner extreme, ValueId x, int axis, bool last = false);

}  // namespace onnxc

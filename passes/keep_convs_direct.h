#pragma once

#include "ir/graph.h"
#include "passes/error_margins.h"

namespace onnxc {

/// Winograd's method gives a convolution's result with a rounding error even where the plain sum
/// has none: a count of 9 may come out as 8.999999, and a sum of squares below zero. This sets
/// `must_be_direct` on the convolutions where that could change what the model means:
///
/// - The result reaches a jump or a pole, as `find_error_margins` tells.
/// - The weights were designed and not trained, so the result has properties that anything may rely
///   on: each filter's are of one sign, all are short binary fractions, or a tap is never used.
/// - The weights are pruned: more than one in a hundred is zero.
/// - A weight is huge or NaN, which the transform would spread.
///
/// Constants must have been folded.
void keep_convs_direct(Graph& graph, ResultsGo results = ResultsGo::ToCaller);

}  // namespace onnxc

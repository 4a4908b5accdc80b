#pragma once

#include "ir/graph.h"

namespace onnxc {

/// A model's caller takes the results as they are. Those of a branch or a loop's body may still
/// meet a jump.
enum class ResultsGo { ToCaller, ToOuterGraph };

/// Returns each value's margin: how far it is sure to stay from the nearest jump or pole of the
/// functions that read it. An error well below the margin changes the model's outputs only in
/// proportion.
///
///     relu(x), 1 / (1 + exp(-x))         infinite
///     1 / sqrt(mean(x * x) + 1e-6)       1e-3
///     sqrt(x), log(x), y / x             0
///     x > 0, floor(x), argmax(x)         below 0: no function in between can smooth a jump
///
/// Margins propagate back through all nodes except products, which mix many values and so do not
/// land on a jump by design. Scale factors on the way are ignored, so this is a cautious heuristic
/// and not a proof.
PerValue<double> find_error_margins(const Graph& graph, ResultsGo results);

/// A value with this margin may be computed in another way, with other rounding errors. It is about
/// 50 times the error that Winograd's method leaves in ordinary activations.
constexpr double kLeastErrorMargin = 0x1p-11;

}  // namespace onnxc

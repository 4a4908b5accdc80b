#pragma once

#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Returns random inputs that a model can make sense of. Floats are normally distributed. Integers
/// that index a table, as token ids do, range over it; bytes range over all their values, and other
/// integers from 1 to 3. An input with "mask" in its name is 1, but for the last quarter of its
/// last axis. Inputs that would put an index out of range are made smaller. `sizes` has a value for
/// each symbol of the inputs.
std::vector<Tensor> seeded_inputs(const Graph& graph, unsigned seed, const SizeValues& sizes = {});

}  // namespace onnxc

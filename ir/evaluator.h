#pragma once

// The meaning of a graph, as plain loops. Constant folding computes with it, and the tuner and the
// tests judge generated code by it, so it shares nothing with the templates and emitters. It
// ignores layouts, and sums floating-point numbers in double.

#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// The result of one node of `graph`, given the tensors that it reads.
Tensor evaluate(const Graph& graph, const Node& node, const std::vector<Tensor>& inputs);

/// The graph's outputs, given one tensor for each of its inputs.
std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace onnxc

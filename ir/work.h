#pragma once

// These functions measure how much computation a node stands for.

#include "ir/graph.h"

namespace onnxc {

// An open extent counts as its typical value. The counts are doubles, since they may exceed any
// integer type.

/// Returns the extents of the loops that compute `node`.
Shape iteration_space(const Graph& graph, const Node& node);

/// Counts the innermost iterations of `node`: one for each product of a Conv, MatMul or Recurrence,
/// one for each element that a Reduce, Pool or other irregular node takes in, and else one for each
/// output element.
double iteration_count(const Graph& graph, const Node& node);

/// This limit keeps operation counts far from overflow. It is years of work for a board.
constexpr double kMaxIterations = 0x1p56;

/// Estimates the reference evaluator's time for `node`, in scalar operations of a few nanoseconds.
/// The evaluator needs at most about 2 bytes of memory for each of them.
double evaluation_work(const Graph& graph, const Node& node);

}  // namespace onnxc

#pragma once

// How much computing a node stands for.

#include "ir/graph.h"

namespace onnxc {

// Both are doubles, since they may exceed any integer.

/// How many terms `node` combines: one for each product of a Conv, MatMul or Recurrence, one for
/// each element that a Reduce, Pool or other irregular node takes in, and else one for each result.
double iteration_count(const Graph& graph, const Node& node);

/// Keeps operation counts far from overflow. It is years of work for a board.
constexpr double kMaxIterations = 0x1p56;

/// The reference evaluator's time for `node`, in scalar operations of a few nanoseconds. It takes
/// about 2 bytes of memory for each, at most.
double evaluation_work(const Graph& graph, const Node& node);

}  // namespace onnxc

#pragma once

// These functions make some nodes of a graph the subgraph of a control node.

#include <span>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Appends to `inputs` the values that `nodes` read, or that are among `outputs`, unless they are
/// constants, results of those nodes, or in `inputs` already.
void add_captures(const Graph& whole, std::span<const Node> nodes, std::span<const ValueId> outputs,
                  std::vector<ValueId>& inputs);

/// Returns a graph of `nodes`, with its own copy of each constant that they read. The findings of
/// `checks` are values of `whole`.
Graph outline(const Graph& whole, std::span<const Node> nodes, std::span<const ValueId> inputs,
              std::span<const ValueId> outputs, std::vector<IndexCheck> checks = {});

}  // namespace onnxc

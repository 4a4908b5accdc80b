#pragma once

// A decoder computes one token at a time after its prompt. A product then has a single row, and is
// bound by the reading of its right factor. A Reduce reads that factor where it lies, through any
// moves, while a MatMul would first have them make a copy. These helpers let passes offer both.

#include <functional>
#include <span>

#include "ir/graph.h"

namespace onnxc {

/// Appends an If that gives the result of the last of `nodes`. Where `rows` is 1 it runs those
/// nodes with Reduces for their MatMuls. Otherwise it runs them as `for_many_rows` leaves them.
void append_with_single_row_branch(Graph& graph, std::span<const Node> nodes, const Extent& rows,
                                   const std::function<void(Graph&)>& for_many_rows = {});

/// Applies `pass` to each subgraph of the graph's own nodes.
void apply_to_subgraphs(Graph& graph, const std::function<void(Graph&)>& pass);

}  // namespace onnxc

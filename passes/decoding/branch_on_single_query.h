#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Gives an attention over an open number of keys a branch for a single query, if its queries are
/// not its keys. That branch reads a cache in place, where the other would copy it for each head.
/// The pass takes subgraphs too, and must run only once.
void branch_on_single_query(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Keeps only the first of the nodes that compute the same thing from the same values, and likewise
/// the first of equal index checks.
///
/// Constants count as the same only if they are a few integers. Merging weights that happen to be
/// equal would make tasks, and so tuning records, depend on training; the artifact stores them once
/// anyway.
void merge_common_subexpressions(Graph& graph);

}  // namespace onnxc

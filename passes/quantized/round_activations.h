#pragma once

#include "ir/graph.h"
#include "ir/target.h"
#include "passes/precision.h"

namespace onnxc {

/// Returns whether `node` is a product that is allowed to round its left factor to bytes.
inline bool may_round_activations(const Node& node) {
  return rounding_of(node) == FactorRounding::Int8Blocks;
}

/// Returns whether the graph or one of its subgraphs has such a product.
bool allows_rounded_activations(const Graph& graph);

/// Makes a BlockProduct of each product that may round its left factor and has weights in blocks.
/// Each block of that factor is scaled so that its largest magnitude becomes 127. If an element is
/// infinite or NaN, so is its block's scale, and with it the whole row of the product.
///
/// Only a CPU gains by that, and `--precision fp32` and `--keep-fp32` forbid it. Afterwards no
/// product has the permission. The pass needs weights packed.
void round_activations(Graph& graph, const Target& target, const PrecisionOptions& options);

}  // namespace onnxc

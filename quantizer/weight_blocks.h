#pragma once

// These passes replace constant weights by codes in blocks, and need no data. They take a graph as
// it was imported, with its subgraphs, and leave dead nodes behind. `keep_weights_packed` later
// stores the codes as kernels read them.
//
// Both leave alone the weights that are few, not finite or narrow already, and those of the nodes
// that the options keep.

#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/precision.h"
#include "quantizer/layer_cost.h"

namespace onnxc {

/// A WeightReport says what `quantize_weights` has done.
struct WeightReport {
  /// There is a cost for each product with constant weights, and for each table.
  std::vector<LayerCost> costs;
  /// These count weights. Equal matrices, such as tied embeddings, count once.
  int64_t in_4_bits = 0;
  int64_t in_8_bits = 0;

  /// Returns a few lines for the user.
  std::string summary() const;
};

/// Stores the right factors of MatMuls in 4 bits, and lets those products round their left factors.
/// Tables get 8 bits, and so does a product that scores the entries of the largest table, as a
/// language model's head does. But if that table has half of all weights, both get 4 bits too.
WeightReport quantize_weights(Graph& graph, const PrecisionOptions& options);

/// Stores in 8 bits each large table whose rows are picked at run time, as embeddings are.
void quantize_tables(Graph& graph, const PrecisionOptions& options);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"
#include "passes/precision.h"
#include "passes/quantized/packed_array.h"

namespace onnxc {

/// A matrix of Float32 that is stored as a product's columns are, in 16 bits if those hold it.
struct PackedMatrix {
  /// Adds the constant to `graph`. The matrix is [K, N], or [N, K] if it `is_transposed`.
  PackedMatrix(Graph& graph, const Tensor& matrix, bool is_transposed);

  /// Appends `product`, with a decoder of this matrix for its right factor.
  void append_product(Graph& graph, Node product) const;

  PackedArray array;
  ValueId stored;
};

/// Most language models are published in bfloat16 or float16, and exported with those values in
/// float32. A token's time is that of reading the weights, so this pass stores a large matrix in 16
/// bits if that changes none of its values. The arithmetic stays Float32. Decoding costs a product
/// of many rows a little, so the pass is meant for models with a state, which mostly have one row.
/// It leaves the products that may have Float16 to `store_halves`, and needs constants folded.
void pack_exact_weights(Graph& graph, const PrecisionOptions& options);

}  // namespace onnxc

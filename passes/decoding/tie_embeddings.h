#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace onnxc {

/// A language model often multiplies by the transpose of the table in which it looks up its tokens.
/// Packed for that product, the table would be stored twice. If the product's rows are open, this
/// pass makes both read one copy. On a CPU, a table of Float32 is packed, and the tokens are looked
/// up in that. Otherwise the product reads the table as it is: a single row by a Reduce, and more
/// as the transposed product. The pass takes subgraphs too, and leaves dead nodes behind.
void tie_embeddings(Graph& graph, const Target& target);

}  // namespace onnxc

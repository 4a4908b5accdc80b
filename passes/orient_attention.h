#pragma once

#include "passes/attention_scores.h"

namespace onnxc {

/// Some models write attention with a column for each query, as `V * softmax(K * Q)`, or transpose
/// the scores on the way. Fusion and `split_attention` work by rows. Where the scores exceed
/// `least_bytes`, this pass therefore transposes every such tensor and swaps the factors of the two
/// products. It leaves dead nodes behind.
void orient_attention(Graph& graph, int64_t least_bytes = 2 * kAttentionPieceBytes);

}  // namespace onnxc

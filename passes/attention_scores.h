#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Attention scores that exceed twice this many bytes are computed in pieces of this size.
constexpr int64_t kAttentionPieceBytes = 64 << 20;

/// Marks attention scores, and all that Maps, Reduces and Reshapes make of them. Scores are any
/// product that has more than `least_bytes` and is far larger than its own factors.
PerValue<bool> find_what_follows_scores(const Graph& graph, int64_t least_bytes);

}  // namespace onnxc

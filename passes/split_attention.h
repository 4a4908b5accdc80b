#pragma once

#include <optional>

#include "ir/task.h"
#include "passes/attention_scores.h"

namespace onnxc {

/// Attention's scores grow with the square of the sequence. Where fusion has left them in memory
/// and they exceed twice `piece_bytes`, this pass computes the scores, their softmax and their
/// product with the values for one piece of the rows after another:
///
///     Q [rows] --+--> [piece 0] * K -> softmax -> * V --+--> [rows]
///                +--> [piece 1] * K -> softmax -> * V --+
///
/// A piece's scores take at most `piece_bytes`, or as much as the values and the result together,
/// so memory grows no faster than the inputs. Any product counts as attention if its left factor is
/// made, row by row, from a large product that nothing else needs.
///
/// Returns the rewritten graph, which must be fused again, or nothing if there is no such product.
std::optional<Graph> split_attention(const TaskGraph& program,
                                     int64_t piece_bytes = kAttentionPieceBytes);

}  // namespace onnxc

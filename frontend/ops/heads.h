#pragma once

// These helpers serve the attention operators. They hold heads as [batch, heads, steps, size]. A
// model may instead pack them as [batch, steps, heads * size].

#include "frontend/op_context.h"

namespace onnxc {

constexpr int kHeadAxis = 1;
constexpr int kStepAxis = 2;
constexpr int kFeatureAxis = 3;

/// Unpacks `count` heads. Messages call that number `count_name`.
ValueId unpacked_heads(OpBuilder& b, ValueId packed, int64_t count, std::string_view count_name);
/// Unpacks the heads of `x` unless it has four axes. The attribute `count_name` tells how many
/// heads a packed `x` has.
ValueId read_heads(OpContext& op, ValueId x, std::string_view count_name);
ValueId packed_heads(OpBuilder& b, ValueId heads);
/// Packs `heads` again if `like` is packed.
ValueId packed_like(OpBuilder& b, ValueId heads, ValueId like);

/// Multiplies each head of `lhs` by its group's head of `rhs`. The heads of a group are stacked
/// into one taller matrix, so `rhs` is not repeated.
ValueId grouped_product(OpBuilder& b, ValueId lhs, ValueId rhs);

/// Returns the product of each query with each key, times `scale`. That is by default one over the
/// root of the heads' size.
ValueId scaled_scores(OpBuilder& b, ValueId queries, ValueId keys, std::optional<float> scale);
/// Squeezes the scores between `-cap` and `cap`, unless that is 0. Capping must come before
/// masking, or it would turn a hidden key's -infinity into a finite score.
ValueId capped_scores(OpBuilder& b, ValueId scores, float cap);

/// Returns the row of `table` for each position, as [batch, steps, pairs], and checks the
/// positions.
ValueId rotations_at(OpContext& op, ValueId table, ValueId positions);

/// Rotates the first features of each head in pairs, as complex numbers. The cosines and sines are
/// [batch or 1, steps or 1, pairs]. A pair is two neighbours if `is_interleaved`, and else one
/// feature from each half of those that turn.
ValueId rotated_heads(OpBuilder& b, ValueId heads, ValueId cosines, ValueId sines,
                      bool is_interleaved);

/// Reads the attribute `rotary_embedding_dim`, and returns how many pairs of features turn.
Extent read_turning_pairs(OpContext& op, ValueId heads);
/// Requires a table of cosines or sines to hold `pairs` angles for each step.
ValueId with_pairs(OpBuilder& b, ValueId table, const Extent& pairs);

}  // namespace onnxc

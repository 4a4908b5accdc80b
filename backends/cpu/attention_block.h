#pragma once

// One thread takes a chunk of the queries of one head. It packs the keys and values a block at a
// time, into its L2 cache, and each tile of queries then passes over that block in three steps:
//
//     score          logits = formula(Q * K^T)       with each row's greatest, its top
//     exponentiate   weights = exp(logits - top)     with each row's total
//     mix            sums += weights * V
//
// The weights of one tile stay in the L1 cache, and the memory does not grow with the keys. When a
// later block raises a row's top, its total and its sums shrink to match. The sums are divided by
// the total only at the end.

#include "backends/contraction/attention_access.h"
#include "backends/cpu/microkernel.h"

namespace onnxc::cpu {

struct AttentionTiles {
  Tiling queries;         ///< An open number of queries must be padded to whole tiles.
  Chunks chunks;          ///< These group the tiles of queries.
  int64_t vectors;        ///< The width of a register tile, in both products.
  int64_t block_vectors;  ///< The keys in one block, counted in vectors.
};

/// Emits the work for one chunk of one head. The attention must have fixed sizes of heads, and may
/// not alter its weights.
void write_attention_block(TaskAccess& access, const AttentionAccess& attention,
                           const Microkernel& microkernel, const AttentionTiles& tiles,
                           const Coordinates& batch, const Expr& chunk);

}  // namespace onnxc::cpu

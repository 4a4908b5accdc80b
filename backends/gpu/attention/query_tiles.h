#pragma once

// Attention for many queries. A block takes a tile of queries through all the keys, and each of its
// warps has rows of its own. Both products are StagedTiles, so they use whatever arithmetic a
// matrix product would:
//
//                     keys, a tile at a time             values
//     queries  [ Q ] x [ K ][ . ][ . ]  ->  softmax  ->  [ W ] x [ V ]  ->  [ sums ]
//
// The scores stay in registers. The weights pass through shared memory, where they are the second
// product's A.

#include "backends/contraction/attention_access.h"
#include "backends/gpu/shared_tile.h"

namespace onnxc::gpu {

struct QueryTileKnobs {
  int64_t rows;       ///< A warp takes 8 times this many queries.
  int64_t vectors;    ///< The vec4s of keys whose scores one thread holds.
  int64_t warps;      ///< The warps in a block.
  int64_t half_math;  ///< The fastest HalfMath that may be used.
};

struct QueryTiles {
  SharedTile scores;
  SharedTile mixing;
};

/// Returns the tiles of the two products, cut down to what shared memory can hold.
QueryTiles query_tiles(const AttentionAccess& attention, QueryTileKnobs knobs,
                       const Target& target);

KernelLaunch attend_in_tiles(const Task& task, const Target& target,
                             const AttentionAccess& attention, const QueryTiles& tiles);

}  // namespace onnxc::gpu

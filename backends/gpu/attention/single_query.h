#pragma once

// Attention for a few queries, such as a decoder's next token. Each key and value is used once, so
// nothing is staged in shared memory, and the work is split over the keys:
//
//     blocks     [ keys of split 0 ][ keys of split 1 ] ...      for one query of one head
//     teams        0 1 2 3 0 1 2 3                                four keys at a time
//     members    share a key's features, and a value's
//
// Each team has an online softmax of its own. The teams' results are merged, and then the blocks'.

#include "backends/contraction/attention_access.h"

namespace onnxc::gpu {

/// The kernel takes at most this many queries. Grouped heads may be stacked as a head's queries.
constexpr int64_t kFewQueries = 8;

/// Returns the number of splits beyond which a run at the typical sizes gains nothing.
int64_t most_useful_splits(const AttentionAccess& attention, const Target& target);

/// At most `splits` blocks share the keys of one query.
LoweredTask attend_query_by_query(const Task& task, const Target& target,
                                  const AttentionAccess& attention, int64_t splits);

}  // namespace onnxc::gpu

#pragma once

// A product of a few rows uses each weight only a few times, so memory sets its pace. A core's
// prefetchers run only so far ahead of one stream of addresses: a Zen 3 reads 23 GB/s from one, and
// 31 GB/s from several at once. Prefetch instructions slow both. A short tile therefore cuts K into
// parts, and takes a few steps of each in turn:
//
//     panel   [ 0 4 8 ...      ][ 1 5 9 ...      ][ 2 6 10 ...     ][ 3 7 11 ...     ][ rest ]

#include "backends/cpu/microkernel.h"

namespace onnxc::cpu {

/// With more rows than this, the multiply-adds take longer than the reading of the weights.
constexpr int64_t kFewRows = 4;

/// Returns whether `compute_tile_in_streams` can multiply these operands.
bool can_read_in_streams(const Microkernel& microkernel, const Contraction& product);

/// Does the work of `Microkernel::compute_tile`, but reads the panel in several streams. `plan` is
/// followed only in the runs where the tile is not all of M.
void compute_tile_in_streams(const Microkernel& microkernel, const ContractionAccess& operands,
                             const Coordinates& batch, const Tile& rows, const Tile& columns,
                             const PrefetchPlan& plan = {});

/// Returns the constant from which a product's decoder takes whole floats, of 32 or 16 bits, if it
/// does.
std::optional<ValueId> packed_floats_of(const Task& task);

/// Returns a launch for a product of one row whose weights are a PackedArray of floats. A block
/// takes several groups of columns, each of which is a stream.
KernelLaunch single_row_by_packed_floats(const Task& task, const Microkernel& microkernel,
                                         const Contraction& product);

}  // namespace onnxc::cpu

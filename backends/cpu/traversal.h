#pragma once

// The loops of the generic template. The output's last axes are merged into an inner loop, and
// the others number its rows:
//
//                       piece 0                piece 1
//     unrolled  |  [ tile ][ tile ][ta[il]  [ tile ][ta[il]
//     rows      |  [      ][      ][  [  ]  [      ][  [  ]
//
// An axis is cut into pieces, each with code of its own, so that no loop tests a condition. The
// last vector of a piece overlaps the one before it, and so needs no mask.

#include "backends/common/lowered_task.h"
#include "backends/cpu/access_pattern.h"

namespace onnxc::cpu {

/// With this many vectors in a block, handing it to a thread costs little beside its work.
constexpr int64_t kVectorsInBlock = 4096;

enum class Lanes { AlongInnerLoop, AcrossChannels, AlongReduction };

/// The axes are those of an AccessPattern. A task with an anchor unrolls nothing.
struct Traversal {
  Lanes direction = Lanes::AlongInnerLoop;
  int lanes = 1;
  int first_inner_axis = 0;
  int64_t unrolled_steps = 1;  ///< A tile has this many steps of the inner loop.
  /// A tile has this many rows, along the axes from `first_row_axis` up to `end_of_row_axes`.
  int64_t unrolled_rows = 1;
  int first_row_axis = 0;
  int end_of_row_axes = 0;
};

KernelLaunch traverse(const Task& task, const AccessPattern& pattern, const Traversal& traversal);

/// Estimates the instructions that the kernel of `traverse` runs, from its largest piece of rows.
double instructions_to_traverse(const Task& task, const AccessPattern& pattern,
                                const Traversal& traversal);

}  // namespace onnxc::cpu

#pragma once

// A task on a blocked 2-D image can be a stage of `fused_lines` if it can compute one line of its
// output at a time. A line is one row of pixels, in all its channels.

#include <functional>
#include <vector>

#include "backends/common/task_access.h"
#include "backends/contraction/accumulators.h"

namespace onnxc::cpu {

struct LineTile {
  TileShape shape;    ///< Its rows are pixels, and its vectors hold channels.
  double cycles = 0;  ///< The time for one line, with all operands in the L1 cache.
};

/// Emits the code for one line.
using LineWriter = std::function<void(const Expr& image, const Expr& row)>;

/// A stage, which must not outlive its task.
struct LineStage {
  /// The tiles that are worth trying. There is at least one.
  std::vector<LineTile> tiles;
  /// Packs the weights for a tile, and returns a writer that must not outlive the TaskAccess.
  std::function<LineWriter(TaskAccess&, TileShape)> start;
};

/// Makes a stage of a dense convolution. It is defined in direct_conv.cpp.
LineStage dense_conv_lines(const Task& task, const Target& target);
/// Makes a stage of a depthwise convolution or a pool. It is defined in channelwise.cpp.
LineStage channelwise_lines(const Task& task, const Target& target);

}  // namespace onnxc::cpu

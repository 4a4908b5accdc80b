#pragma once

// Tasks on blocked images of two spatial axes, as something that computes one line of its output at
// a time: one row of pixels, in all its channels.

#include <functional>
#include <vector>

#include "backends/common/task_access.h"
#include "backends/cpu/register_tile.h"

namespace onnxc::cpu {

struct LineTile {
  TileShape shape;    ///< Pixels by vectors of channels.
  double cycles = 0;  ///< For one line, with all operands in the L1 cache.
};

/// Emits the code for a line.
using LineWriter = std::function<void(const Expr& image, const Expr& row)>;

/// It refers to its task.
struct LineStage {
  /// Those worth trying. At least one is one vector wide.
  std::vector<LineTile> tiles;
  /// The result refers to the access.
  std::function<LineWriter(TaskAccess&, TileShape)> start;
};

/// For a task that direct_conv or pointwise_conv takes. In direct_conv.cpp.
LineStage dense_conv_lines(const Task& task, const Target& target);
/// For one that depthwise_conv or pool takes. In channelwise.cpp.
LineStage channelwise_lines(const Task& task, const Target& target);

}  // namespace onnxc::cpu

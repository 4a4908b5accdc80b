#pragma once

#include "passes/join_tasks.h"
#include "tests/support/graphs.h"

namespace onnxc::test {

/// Returns a task whose stages are a 3x3 convolution of a 40x40 image and then `pools` pools.
inline Task joined_conv_and_pools(const Target& target, int pools = 1) {
  Network net;
  ValueId image = net.conv(net.input({1, 3, 40, 40}), 32, 3);
  // One further pool keeps the others' layouts blocked, and is a task of its own.
  for (int pool = 0; pool <= pools; ++pool) image = net.pool(image, Combiner::Max, Window(2));
  TaskGraph program = to_tasks(net.finish({image}), target);
  join_line_tasks(program, 0);
  return program.tasks.at(0);
}

}  // namespace onnxc::test

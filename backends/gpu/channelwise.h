#pragma once

#include "backends/gpu/make_gpu_template.h"

namespace onnxc::gpu {

/// The launch of a depthwise convolution or a pool. Each thread computes a ChannelwiseTile: one
/// vec4 of channels at a patch of pixels. Neighbouring threads have neighbouring patches of a row.
struct PatchLaunch {
  Sketch sketch() const;
  LoweredTask lower() const;

  const Task& task;
  const Target& target;
  FixedShape patch;
  int64_t threads;
  int64_t most_unrolled_taps;
  HalfMath half_math;
};

}  // namespace onnxc::gpu

#pragma once

// An artifact as its users think of it: a layer is one task, with all its launches.

#include <optional>
#include <string>
#include <vector>

#include "backends/common/config.h"
#include "ir/target.h"
#include "runtime/format/manifest.h"

namespace onnxc {

struct Layer {
  std::string task;
  std::vector<std::string> nodes;
  Config config;
  runtime::ConfigOrigin origin = runtime::ConfigOrigin::Fixed;
  uint64_t flops = 0;
  runtime::LayerInfo info;
  size_t first_launch = 0;
  std::vector<std::string> kernels;  ///< One for each launch.

  size_t end_launch() const { return first_launch + kernels.size(); }
};

/// In the order that they run.
std::vector<Layer> layers_of(const runtime::Variant& variant);

/// "conv2d_relu 64x56x56".
std::string describe(const Layer& layer);

/// The first of its ONNX nodes, and how many more it has: "/conv1/Conv +2".
std::string summarize_nodes(const Layer& layer);

/// What the artifact was compiled for. Nothing if it does not say, or in terms that are unknown.
std::optional<Target> target_of(const runtime::Manifest& manifest);

}  // namespace onnxc

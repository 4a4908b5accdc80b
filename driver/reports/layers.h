#pragma once

// Reports divide an artifact into layers. A layer is one task, with all its launches.

#include <optional>
#include <string>
#include <vector>

#include "backends/common/config.h"
#include "driver/artifact/run_shapes.h"
#include "ir/target.h"
#include "runtime/format/registers.h"

namespace onnxc {

/// LayerFacts are a `runtime::LayerInfo` at certain sizes.
struct LayerFacts {
  std::string key_hash;
  uint64_t bytes = 0;
  FixedShape shape;
  runtime::BufferRef result;
  std::string precision;
};

struct Layer {
  std::string task;
  std::vector<std::string> nodes;
  Config config;
  runtime::ConfigOrigin origin = runtime::ConfigOrigin::Fixed;
  uint64_t flops = 0;
  LayerFacts info;
  size_t first_launch = 0;
  std::vector<std::string> kernels;  ///< Each of the layer's launches runs one of these.

  size_t end_launch() const { return first_launch + kernels.size(); }
};

/// Returns the variant's layers in the order of its launches, by default at the typical shapes.
std::vector<Layer> layers_of(const runtime::Variant& variant);
std::vector<Layer> layers_of(const runtime::Variant& variant, const RunShapes& shapes);

/// Returns a text such as "conv2d_relu 64x56x56".
std::string describe(const Layer& layer);

/// Returns the layer's first ONNX node and how many more it has, as in "/conv1/Conv +2".
std::string summarize_nodes(const Layer& layer);

/// Returns the target that the artifact was compiled for. Returns nothing if the artifact has no
/// description, or one that this onnxc cannot read.
std::optional<Target> target_of(const runtime::Manifest& manifest);

}  // namespace onnxc

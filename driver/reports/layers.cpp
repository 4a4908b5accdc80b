#include "driver/reports/layers.h"

#include "targets/target_file.h"
#include "tuner/workload.h"

namespace onnxc {

std::vector<Layer> layers_of(const runtime::Variant& variant) {
  std::vector<Layer> layers;
  bool starts_layer = true;
  for (size_t i = 0; i < variant.launches.size(); ++i) {
    const runtime::Launch& launch = variant.launches[i];
    if (starts_layer) {
      Config config{launch.config.template_name, {}};
      for (const auto& [name, value] : launch.config.knobs) config.knobs[name] = value;
      layers.push_back({.task = launch.task,
                        .nodes = launch.nodes,
                        .config = std::move(config),
                        .origin = launch.config.origin,
                        .first_launch = i});
    }
    layers.back().kernels.push_back(launch.kernel);
    layers.back().flops += launch.flops;
    if (launch.layer) layers.back().info = *launch.layer;
    starts_layer = launch.layer.has_value();
  }
  return layers;
}

std::string describe(const Layer& layer) { return describe_task(layer.task, layer.info.shape); }

std::string summarize_nodes(const Layer& layer) {
  if (layer.nodes.size() > 1) return fmt::format("{} +{}", layer.nodes[0], layer.nodes.size() - 1);
  return layer.nodes.empty() ? "" : layer.nodes[0];
}

std::optional<Target> target_of(const runtime::Manifest& manifest) {
  try {
    return parse_target(manifest.target_description);
  } catch (const UserError&) {
    return std::nullopt;
  }
}

}  // namespace onnxc

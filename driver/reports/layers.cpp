#include "driver/reports/layers.h"

#include "targets/target_file.h"
#include "tuner/workload.h"

namespace onnxc {
namespace {

/// A layer in a branch that is not taken may have negative sizes, which count as 0.
uint64_t count_at(const runtime::Registers& sizes, runtime::Size size) {
  return std::max<int64_t>(sizes[size], 0);
}

LayerFacts facts_at(const runtime::Registers& sizes, const runtime::LayerInfo& info) {
  const runtime::ByteRange& result = info.result;
  LayerFacts facts{
      info.key_hash,
      count_at(sizes, info.bytes),
      {},
      {result.space, result.index, count_at(sizes, result.offset), count_at(sizes, result.size)},
      info.precision};
  for (const runtime::Size extent : info.shape)
    facts.shape.push_back(static_cast<int64_t>(count_at(sizes, extent)));
  return facts;
}

}  // namespace

std::vector<Layer> layers_of(const runtime::Variant& variant) {
  return layers_of(variant, runtime::typical_shapes(variant));
}

std::vector<Layer> layers_of(const runtime::Variant& variant, const RunShapes& shapes) {
  const runtime::Registers sizes = runtime::registers_at(variant, shapes);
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
    layers.back().flops += count_at(sizes, launch.flops);
    if (launch.layer) layers.back().info = facts_at(sizes, *launch.layer);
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

#pragma once

// The JSON of several reports shares these objects.

#include "driver/reports/json.h"
#include "driver/reports/layers.h"
#include "quantizer/layer_cost.h"

namespace onnxc {

inline OutputJson layer_json(const Layer& layer) {
  return {{"task", layer.task},
          {"nodes", layer.nodes},
          {"shape", layer.info.shape},
          {"precision", layer.info.precision},
          {"flops", layer.flops},
          {"bytes", layer.info.bytes},
          {"config",
           {{"template", layer.config.template_name},
            {"knobs", layer.config.knobs},
            {"origin", runtime::name_of(layer.origin)}}}};
}

inline OutputJson costs_json(const std::vector<LayerCost>& costs) {
  OutputJson json = OutputJson::array();
  for (const auto& [node, error, kept_because] : costs)
    json.push_back(
        {{"node", node},
         {"error", error},
         {"kept_because", kept_because.empty() ? OutputJson() : OutputJson(kept_because)}});
  return json;
}

inline OutputJson dimensions_json(const Dimensions& dimensions) {
  OutputJson json = OutputJson::object();
  for (const auto& [name, extent] : dimensions) json[name] = extent;
  return json;
}

}  // namespace onnxc

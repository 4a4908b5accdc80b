#pragma once

// The JSON of several reports shares these objects.

#include "driver/reports/json.h"
#include "driver/reports/layers.h"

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

inline OutputJson dimensions_json(const Dimensions& dimensions) {
  OutputJson json = OutputJson::object();
  for (const auto& [name, extent] : dimensions) json[name] = extent;
  return json;
}

}  // namespace onnxc

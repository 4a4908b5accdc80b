#include "quantizer/layer_cost.h"

#include <nlohmann/json.hpp>

#include "support/error.h"

namespace onnxc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LayerCost, node, error, kept_because)

std::string record_costs(const std::vector<LayerCost>& costs) {
  if (costs.empty()) return "";
  return nlohmann::json(costs).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::vector<LayerCost> recorded_costs(const std::string& text) {
  if (text.empty()) return {};
  try {
    return nlohmann::json::parse(text).get<std::vector<LayerCost>>();
  } catch (const nlohmann::json::exception&) {
    throw UserError("this onnxc cannot read the costs that the artifact records; compile it again");
  }
}

}  // namespace onnxc

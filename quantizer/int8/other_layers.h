#pragma once

#include <vector>

#include "ir/graph.h"
#include "quantizer/layer_cost.h"

namespace onnxc {

/// Returns the products with float weights that `find_products` passes over, and why it does.
/// Weights that the model stores as integers are not among them.
std::vector<LayerCost> list_other_layers(const Graph& graph);

}  // namespace onnxc

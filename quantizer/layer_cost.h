#pragma once

#include <string>
#include <vector>

namespace onnxc {

/// A LayerCost says what quantising one convolution or matrix product costs in accuracy.
struct LayerCost {
  std::string node;  ///< This is the name of the product's ONNX node.
  /// Under int8 this is the relative error of the model's outputs if only this layer is quantised.
  /// Under int4, which has no samples, it is the relative error of the layer's weights.
  double error = 0;
  /// This says why the layer stays in floating point, and is empty if it does not.
  std::string kept_because;
};

/// Returns the costs as the text that an artifact records.
std::string record_costs(const std::vector<LayerCost>& costs);
/// This is the inverse of `record_costs`. An empty text has no costs. Throws UserError.
std::vector<LayerCost> recorded_costs(const std::string& text);

}  // namespace onnxc

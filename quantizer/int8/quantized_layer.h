#pragma once

#include <memory>
#include <span>
#include <string>

#include "ir/target.h"
#include "quantizer/int8/round_weights.h"

namespace onnxc {

/// A QuantizedLayer holds all that it takes to run one product on integers.
struct QuantizedLayer {
  // The name, the weights and the repetition find the product in any import of the model.
  std::string name;
  Tensor original_weights;
  size_t repetition = 0;

  /// Products that read the same tensor share this.
  std::shared_ptr<const InputRanges> ranges;
  RoundedWeights weights;
  /// This is added to each output channel, so that its mean stays as in the float model.
  std::vector<double> correction;

  /// Returns a layer that is as fast as any fitted one within the limits, but computes nothing. It
  /// is for a graph with no other product.
  static QuantizedLayer blank(const Product& product, const Limits& limits);

  /// Scales the weights so that the results vary as much as in the float model. Without this a
  /// correction of the means alone would make a slight loss of signal grow from layer to layer,
  /// because ever less of it would rise above each ReLU's threshold.
  void correct_gain(const Product& product, const MeanPatch& exact, const MeanPatch& rounded);
  /// Sets the correction, from the mean patches of the float model and of the rounded input.
  void correct_bias(const Product& product, const MeanPatch& exact, const MeanPatch& rounded);
};

/// Returns whether the other readers of an image should take it from the bytes that its `products`
/// read, as a residual sum does. It then need not be stored in floating point too.
bool shares_bytes(const Graph& graph, const Uses& uses,
                  const std::vector<const Product*>& products);

/// Puts Quantize and Dequantize nodes around those products of the graph that have a layer. Unless
/// `may_share` is false, it also applies `shares_bytes`.
void apply_layers(Graph& graph, std::span<const QuantizedLayer> layers, const Target& target,
                  bool may_share = true);

}  // namespace onnxc

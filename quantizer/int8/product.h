#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

inline bool multiplies(const Node& node) { return node.is<Conv>() || node.is<MatMul>(); }

/// Returns the name of the ONNX node that `node` came from.
std::string name_of_node(const Node& node);

/// A Product is a Conv or MatMul of activations by constant Float32 weights, which the quantiser
/// sees as `groups` plain matrix products:
///
///     output[row, n] = sum over k of patch[row, k] * weight(n, k)
///
/// A patch is what one output pixel reads of its group's channels, with k = channel * taps + tap.
struct Product {
  Node node;
  size_t position = 0;  ///< This is the node's index in its graph.
  Tensor weights;
  /// This many products before it have the same name and weights, as in an unrolled loop.
  size_t repetition = 0;
  int channel_axis = 0;  ///< The input has its channels on this axis.
  int64_t groups = 1;
  int64_t channels = 0;  ///< Each group reads this many channels.
  int64_t taps = 1;
  int64_t outputs = 0;  ///< All groups together have this many output channels.
  /// Some taps may fall outside the input, where they read zero.
  bool has_padding = false;

  ValueId input() const { return node.inputs[0]; }
  int64_t k() const { return channels * taps; }
  int64_t outputs_in_group() const { return outputs / groups; }
  /// Returns the first input channel that the output channel `n` reads.
  int64_t first_channel(int64_t n) const { return n / outputs_in_group() * channels; }
  /// Returns where the weight lies in `weights`.
  int64_t offset(int64_t n, int64_t at_k) const {
    return node.is<Conv>() ? n * k() + at_k : at_k * outputs + n;
  }
  /// Returns all weights of the output channel `n`, in the order of k.
  std::vector<float> filter(int64_t n) const;
  std::string name() const { return name_of_node(node); }
};

/// Returns the products that integers could compute, in the graph's order. Those within branches
/// and loops are not among them.
std::vector<Product> find_products(const Graph& graph);

/// Planes views a tensor as [outer, channels, inner].
struct Planes {
  Planes(const FixedShape& shape, int channel_axis);

  int64_t outer;
  int64_t channels;
  int64_t inner;
};

}  // namespace onnxc

#pragma once

#include "frontend/node_order.h"
#include "frontend/op_context.h"

namespace onnxc {

/// This holds the initializers that earlier rounds have loaded.
using LoadedWeights = std::unordered_map<const StoredTensor*, Tensor>;

/// Adds to `graph` the primitives of the nodes that `order` picks from the model's main graph, with
/// local functions inlined, and returns its outputs. `inputs` has one entry
/// for each input of the main graph. Throws UserError, which names the node and the remedy.
std::vector<OnnxValue> lower_model(const OnnxModel& model, const NodeOrder& order,
                                   const Operands& inputs, Graph& graph, SizeFacts& facts,
                                   LoadedWeights& weights, BranchGuesses& guesses);

}  // namespace onnxc

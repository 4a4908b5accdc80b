#pragma once

#include "frontend/op_context.h"
#include "frontend/schedule.h"

namespace onnxc {

/// Adds to `graph` the primitives of the nodes that `plan` picks from the model's main graph, with
/// local functions and subgraphs inlined, and returns the plan's outputs. `inputs` has one entry
/// for each input of the main graph. Throws UserError, which names the node and the remedy.
std::vector<OnnxValue> lower_model(const OnnxModel& model, const Schedule& plan,
                                   const Operands& inputs, Graph& graph);

}  // namespace onnxc

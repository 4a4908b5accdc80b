#pragma once

// Finds the nodes that cannot be compiled, and where to cut the graph so that the rest can.

#include "frontend/node_order.h"
#include "frontend/operators.h"

namespace onnxc {

/// Throws Unsupported, with the reason, if onnxc lacks the node's operator in its opset.
const Operator& supported_operator(const OnnxNode& node, const Opsets& opsets);

/// Throws one UserError that lists every unsupported operator that `order` needs, those in local
/// functions and subgraphs included. The branch of an If may never be taken, so what lies in one is
/// listed only along with others.
void require_supported_operators(const OnnxModel& model, const NodeOrder& order);

/// The end of a sentence that offers the --outputs flag which keeps all of the main graph's work
/// that does not wait for `obstacles`.
std::string cutting_advice(const OnnxModel& model, const NodeOrder& order,
                           const std::set<const OnnxNode*>& obstacles);

}  // namespace onnxc

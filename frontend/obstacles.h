#pragma once

// These functions find the nodes that cannot be compiled, and where to cut the graph to avoid them.

#include "frontend/node_order.h"
#include "frontend/operators.h"

namespace onnxc {

/// Returns the node's operator. Throws Unsupported, with the reason, if onnxc lacks it in that
/// opset.
const Operator& supported_operator(const OnnxNode& node, const Opsets& opsets);

/// Throws one UserError that lists every unsupported operator that `order` needs, including those
/// in local functions and subgraphs. A branch of an If may never be taken, so its operators are
/// listed only if there are others too.
void require_supported_operators(const OnnxModel& model, const NodeOrder& order);

/// Returns the end of a sentence. It suggests the --outputs flag that keeps all work of the main
/// graph that does not depend on `obstacles`, but only if that is most of the work.
std::string cutting_advice(const OnnxModel& model, const NodeOrder& order,
                           const std::set<const OnnxNode*>& obstacles);

}  // namespace onnxc

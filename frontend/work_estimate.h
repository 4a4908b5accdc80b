#pragma once

#include <map>

#include "frontend/node_order.h"

namespace onnxc {

/// Estimates the work of each node of a model that cannot be imported, so that its shapes are
/// unknown. The unit is one operation for each pixel or token: a product or a convolution uses each
/// of its weights once for each, while a lookup in a table costs little, however large that is.
std::map<const OnnxNode*, double> estimate_work(const OnnxModel& model, const NodeOrder& order);

}  // namespace onnxc

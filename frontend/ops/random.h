#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// Returns Bools of `shape`, each true with the chance that `chances` broadcasts to it. `seed` is
/// the node's own, if it has one.
ValueId random_events(OpContext& op, const Shape& shape, ValueId chances,
                      std::optional<float> seed);

}  // namespace onnxc

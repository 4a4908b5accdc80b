#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Gives a Scatter a single element in place of data that is filled with it, such as the zeros that
/// an unpooling or a sum of messages starts from. The Scatter then fills its result itself, and has
/// nothing to copy.
void fill_in_scatters(Graph& graph);

}  // namespace onnxc

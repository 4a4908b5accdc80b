#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Replaces each run of a Concat's parts that some tensor already holds by that tensor. A value can
/// lie in only one Concat, so the run would otherwise be copied.
///
///     y = concat(a, b);  concat(a, b, c)    ->    concat(y, c)     as in DenseNet
///     a, b = split(x);   concat(a, b, c)    ->    concat(x, c)     as in YOLO
void nest_concats(Graph& graph);

}  // namespace onnxc

#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Rewrites two idioms of exporters whose views would keep their neighbours from fusing. Swin's
/// shifted windows have both:
///
///     concat(x[k:], x[:k])              ->    one move, which rolls the axis
///     reshape(reshape(x) + mask)        ->    x + mask, if that ends in the shape of x
void simplify_moves(Graph& graph);

}  // namespace onnxc
